"""The sizes at which the network sees an image, for each protocol."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from emface_jax.boxes import size_of
from emface_jax.faces import Faces, scaling
from emface_jax.pixels import resized
from emface_jax.spec import DetectSpec, ModelSpec

_MULTISCALE = {0.5: (30, math.inf), 1: (0, math.inf), 1.5: (0, 100), 2: (0, 100)}
# When passes vote on a face's landmarks, each counts by the face's size in its view, up to
# `CLEAR_FACE` pixels, to this power.
CLEAR_FACE, DETAIL_POWER = 48, 3
UNSURE_WEIGHT = 0.001  # of a score, which leaves it under any useful threshold


class Pass(NamedTuple):
    """One view of an image, and the sizes of the faces that it is trusted with."""

    scale: float
    smallest: float = 0  # the root of a box's area, in the image's own pixels
    largest: float = math.inf
    flip: bool = False
    sure_size: float = 0  # a smaller face only votes on the landmarks of one that others found

    def to_image(
        self, view: Sequence[int], image: Sequence[int], corner: Sequence[int]
    ) -> np.ndarray:
        """The map into an image from a tile, at `corner`, of a view. The first two are shapes."""
        x, y = image[1] / view[1], image[0] / view[0]
        left, top = x * corner[0], y * corner[1]
        return scaling(-x, y, (image[1] - left, top)) if self.flip else scaling(x, y, (left, top))

    def trusts(self, faces: Faces) -> np.ndarray:
        size = size_of(faces.boxes)
        return (size > self.smallest) & (size <= self.largest)

    def weighed(self, faces: Faces) -> tuple[Faces, np.ndarray]:
        """The faces with the scores that they vote by, and how much more their landmarks count."""
        size = size_of(faces.boxes)
        weight = np.where(size < self.sure_size, UNSURE_WEIGHT, 1).astype(np.float32)
        detail = (size * self.scale).clip(1, CLEAR_FACE) ** DETAIL_POWER
        return Faces(faces.boxes, faces.scores * weight, faces.landmarks), detail / weight


def easy_face_size(spec: ModelSpec) -> float:
    """The size, in a view's pixels, from which faces are found as often as larger ones."""
    return spec.detect.easy_face * spec.model.anchors.sizes[0]


def largest_scale(spec: ModelSpec, min_face: float) -> float:
    """The scale at which a face of `min_face` pixels is still easy to find, or 1."""
    return min(1.0, easy_face_size(spec) / min_face) if min_face else 1.0


def plan_passes(
    spec: DetectSpec, protocol: str, height: int, width: int, first_scale: float = 1
) -> list[Pass]:
    """A protocol's passes, as if the image had first been shrunk by `first_scale`."""
    if protocol == "original":
        return [Pass(first_scale)]
    if protocol == "640":
        return [Pass(640 / max(height, width))]
    if protocol == "multiscale":
        return [
            Pass(scale * first_scale, least / first_scale, most / first_scale, flip)
            for scale, (least, most) in _MULTISCALE.items()
            for flip in (False, True)
        ]
    scales = [first_scale]
    while max(height, width) * scales[-1] > spec.pass_fit:
        scales.append(scales[-1] / spec.pass_step)
    least, most = spec.pass_faces
    *earlier, last = scales
    if not earlier:
        return [Pass(last)]
    passes = [Pass(s, least / s if s < first_scale else 0, most / s) for s in earlier]
    return [*passes, Pass(last, least / last, sure_size=spec.last_pass_sure_size / last)]


def views(pixels: np.ndarray, shape: Sequence[int], passes: list[Pass]) -> Iterator[np.ndarray]:
    """What each pass sees of an image of `shape`, whose `pixels` may have been decoded smaller.

    Shrinking starts from the smallest earlier view that is large enough.
    """
    made = {pixels.shape[1::-1]: np.ascontiguousarray(pixels)}
    for one in passes:
        size = max(1, round(shape[1] * one.scale)), max(1, round(shape[0] * one.scale))
        if size not in made:
            whole = pixels.shape[1::-1]
            source = min((s for s in made if size <= s <= whole), default=whole)
            made[size] = resized(made[source], size)
        yield cv2.flip(made[size], 1) if one.flip else made[size]
