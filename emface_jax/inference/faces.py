"""The result of detection."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Faces:
    """One image's faces, best first."""

    boxes: np.ndarray  # float32 [N, 4]: x1, y1, x2, y2 in pixels
    scores: np.ndarray  # float32 [N], descending

    @classmethod
    def empty(cls) -> "Faces":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32))

    @classmethod
    def joined(cls, parts: Iterable["Faces"]) -> "Faces":
        """All of the parts' faces, sorted by score. Ties keep their order."""
        parts = [cls.empty(), *parts]
        scores = np.concatenate([part.scores for part in parts])
        boxes = np.concatenate([part.boxes for part in parts])
        return cls(boxes, scores)[np.argsort(-scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | np.ndarray) -> "Faces":
        """The faces at a slice, a mask or an array of indices: `faces[faces.scores > 0.9]`."""
        if isinstance(rows, int | np.integer):
            raise TypeError("index faces.boxes and faces.scores for a single face")
        return Faces(self.boxes[rows], self.scores[rows])

    def rounded(self) -> "Faces":
        """In float64, with the digits that we write to files."""
        return Faces(self.boxes.astype(float).round(2), self.scores.astype(float).round(6))
