"""From a network's outputs for one piece of an image to that piece's faces."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import Array, centres, decode, decode_points
from emface_jax.faces import Faces
from emface_jax.inference.nms import suppress
from emface_jax.spec import ModelSpec

EVERYWHERE = (0, 0, math.inf, math.inf)


class Piece(NamedTuple):
    """What the network is run on: a view of an image, or a tile of one."""

    pixels: np.ndarray
    core: tuple[float, float, float, float] = EVERYWHERE  # only the anchors in this box count


class Search(NamedTuple):
    """Which anchors are candidates."""

    threshold: float
    most: int | None = None  # the best so many of each piece


def in_core(anchors: Array, core: Array) -> Array:
    middle = centres(anchors)
    return ((middle >= core[:2]) & (middle < core[2:])).all(axis=-1)


def decoded(outputs: Sequence[Array], rows: Array, anchors: Array) -> tuple[Array, Array, Array]:
    """The fields of `Faces` for some rows of `predict`'s outputs, given those rows' anchors."""
    offsets, scores, *points = (values[rows] for values in outputs)
    landmarks = decode_points(points[0], anchors) if points else None
    return decode(offsets, anchors), scores[:, 0], landmarks


def faces_in(
    spec: ModelSpec,
    piece: Piece,
    shape: Sequence[int],
    outputs: Sequence[np.ndarray],
    search: Search,
) -> Faces:
    """Threshold, decode and suppress on the host. `shape` is the piece's, with any padding."""
    scores = outputs[1][:, 0]
    rows = np.flatnonzero(scores > search.threshold)
    if not len(rows):
        return Faces.empty(spec.model.head.landmarks)
    if piece.core != EVERYWHERE:
        anchors = anchor_boxes(spec.model.anchors, shape[0], shape[1], rows)
        rows = rows[in_core(anchors, np.array(piece.core))]
    rows = rows[np.argsort(-scores[rows], kind="stable")[: search.most]]
    anchors = anchor_boxes(spec.model.anchors, shape[0], shape[1], rows)
    return suppress(Faces(*decoded(outputs, rows, anchors)), spec.detect.nms_iou, spec.detect.vote)
