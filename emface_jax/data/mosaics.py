"""Crops that are grids of close-ups from many photos.

An ordinary crop holds few faces that are large enough to show their features. A mosaic holds one in
every cell, and so gives more to learn landmarks and turned faces from.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from emface_jax.boxes import size_of
from emface_jax.data.augment import MOST_ENLARGEMENT, Augmentation
from emface_jax.data.examples import Example
from emface_jax.faces import LANDMARKS, Labels, scaling

LEAST_CAPACITY = 128  # the faces that a batch should have room for in each crop
_CELL_SIDES = 68, 140  # in pixels
_FACE_SHARES = 0.35, 0.8  # of a cell's side
_FEWEST_CHOICES = 0.1  # the share of the faces, the largest, that any cell can draw from

Read = Callable[[Example], tuple[np.ndarray, Labels]]


class Mosaics:
    """Draws on the faces that have landmarks, or on all of them if none has."""

    def __init__(self, examples: Sequence[Example], capacity: int) -> None:
        faces = [(e, row) for e in examples for row in np.flatnonzero(e.usable).tolist()]
        faces = [(e, row) for e, row in faces if np.isfinite(_points(e.labels)[row]).all()] or faces
        self._faces = sorted(faces, key=lambda face: float(size_of(face[0].boxes[face[1]])))
        self._sizes = np.array([size_of(example.boxes[row]) for example, row in self._faces])
        self._capacity = capacity

    def __call__(
        self, augment: Augmentation, read: Read, rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        across = max(1, round(augment.size / rng.uniform(*_CELL_SIDES)))
        side = augment.size // across
        crop = np.zeros((augment.size, augment.size, 3), np.uint8)
        boxes, ignore, points = [], [], []
        room = self._capacity
        for top, left in itertools.product(range(0, across * side, side), repeat=2):
            size = side * rng.uniform(*_FACE_SHARES)
            example, row = self._face_for(size, rng)
            close_up = dataclasses.replace(augment, size=side)
            cell, labels = close_up.around(*read(example), example.boxes[row], size, rng)
            if len(labels) > room:
                continue
            room -= len(labels)
            crop[top : top + side, left : left + side] = cell
            labels = labels.transformed(scaling(1, 1, (left, top)))
            boxes.append(labels.boxes)
            ignore.append(labels.ignore)
            points.append(_points(labels))
        return crop, Labels(np.concatenate(boxes), np.concatenate(ignore), np.concatenate(points))

    def _face_for(self, size: float, rng: np.random.Generator) -> tuple[Example, int]:
        """One that is sharp enough at that size."""
        count = len(self._faces)
        sharp = int(self._sizes.searchsorted(size / MOST_ENLARGEMENT))
        return self._faces[rng.integers(min(sharp, int(count * (1 - _FEWEST_CHOICES))), count)]


def _points(labels: Labels) -> np.ndarray:
    if labels.landmarks is None:
        return np.full((len(labels), LANDMARKS, 2), np.nan, np.float32)
    return labels.landmarks
