"""Records of faces: those that a detector found, and those that a dataset labels.

A record is a set of arrays with one row to a face. Selecting rows and moving between an image and
its crops, passes and tiles are written once, so every field follows by itself.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from emface_jax.boxes import area, centres, clip, from_centres, sides

LANDMARKS = 5  # the left and right eye as seen upright, the nose, the mouth's left and right corner
MIRRORED_ORDER = [1, 0, 2, 4, 3]


class _Rows:
    if TYPE_CHECKING:
        __dataclass_fields__: Any
        boxes: Any
        landmarks: Any

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, rows: slice | np.ndarray) -> Self:
        """The faces at a slice, a mask or an array of indices."""
        return type(self)(**{k: v if v is None else v[rows] for k, v in vars(self).items()})

    def replace(self, **fields: np.ndarray | None) -> Self:
        return type(self)(**vars(self) | fields)

    def transformed(self, matrix: np.ndarray) -> Self:
        """The faces in another frame, given the affine map [2, 3] of points into it.

        A tilted box is the one around the tilted ellipse inside it, since a head is round.
        """
        linear, shift = matrix[:, :2], matrix[:, 2]
        size = np.sqrt(sides(self.boxes).clip(0) ** 2 @ linear.T**2)
        boxes = from_centres(centres(self.boxes) @ linear.T + shift, size).astype(np.float32)
        if self.landmarks is None:
            return self.replace(boxes=boxes)
        points = (self.landmarks @ linear.T + shift).astype(np.float32)
        mirrored = linear[0, 0] * linear[1, 1] < linear[0, 1] * linear[1, 0]
        return self.replace(
            boxes=boxes, landmarks=points[:, MIRRORED_ORDER] if mirrored else points
        )

    def turned(self, quarters: int, height: int, width: int) -> Self:
        """The faces of an image of that size, once it is turned as `pixels.turned` does it."""
        faces = self
        for _ in range(quarters % 4):
            faces = faces.transformed(np.array([[0.0, 1, 0], [-1, 0, width]]))
            height, width = width, height
        return faces

    def clipped(self, height: float, width: float) -> Self:
        """With the boxes cut at an image's edges. Landmarks may lie outside."""
        return self.replace(boxes=clip(self.boxes, height, width))


def scaling(x: float, y: float, shift: Iterable[float] = (0, 0)) -> np.ndarray:
    """The matrix for `transformed` that scales each axis, and then shifts."""
    right, down = shift
    return np.array([[x, 0, right], [0, y, down]])


class Face(NamedTuple):
    """One row of `Faces`."""

    box: np.ndarray
    score: float
    landmarks: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Faces(_Rows):
    """One image's faces, best first."""

    boxes: np.ndarray  # float32 [N, 4]: x1, y1, x2, y2 in pixels
    scores: np.ndarray  # float32 [N], descending
    landmarks: np.ndarray | None = None  # float32 [N, 5, 2], or None from a model without them

    @classmethod
    def empty(cls, landmarks: bool = False) -> Faces:
        points = np.zeros((0, LANDMARKS, 2), np.float32) if landmarks else None
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), points)

    @classmethod
    def joined(cls, parts: Iterable[Faces]) -> Faces:
        """All of the parts' faces, sorted by score. Ties keep their order."""
        columns = zip(*(vars(part).values() for part in list(parts) or [cls.empty()]), strict=True)
        fields: list[Any] = [
            None if any(x is None for x in column) else np.concatenate(column) for column in columns
        ]
        faces = cls(*fields)
        return faces.select(np.argsort(-faces.scores, kind="stable"))

    def __getitem__(self, rows: Any) -> Any:
        """A `Face` for a number, and otherwise `Faces`: `faces[faces.scores > 0.9]`."""
        if not isinstance(rows, int | np.integer):
            return self.select(rows)
        points = None if self.landmarks is None else self.landmarks[rows]
        return Face(self.boxes[rows], float(self.scores[rows]), points)

    def __iter__(self) -> Iterator[Face]:
        return (self[row] for row in range(len(self)))

    def rounded(self) -> Faces:
        """In float64, with the digits that we write to files."""
        points = None if self.landmarks is None else self.landmarks.astype(float).round(2)
        return Faces(self.boxes.astype(float).round(2), self.scores.astype(float).round(6), points)


@dataclass(frozen=True, eq=False)
class Labels(_Rows):
    """One image's labelled faces."""

    boxes: np.ndarray  # float32 [N, 4]
    ignore: np.ndarray  # bool [N]: neither face nor background
    landmarks: np.ndarray | None = None  # float32 [N, 5, 2], with NaN where a point has no label
    conditions: np.ndarray | None = None  # int [N, 4]: WIDER FACE's blur, light, occlusion and pose

    @classmethod
    def of(cls, boxes: Any = ()) -> Labels:
        """Plain faces at some boxes."""
        boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
        return cls(boxes, np.zeros(len(boxes), bool))

    @property
    def usable(self) -> np.ndarray:
        """Which rows are faces to learn and to find."""
        return ~self.ignore & (area(self.boxes) > 0)
