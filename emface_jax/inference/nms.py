"""Greedy non-maximum suppression and box voting, for any number of boxes.

Only boxes that lie near each other are compared, so a crowd costs little more than its size.
"""

import numpy as np

from emface_jax.boxes import iou, sides
from emface_jax.faces import Faces

_BLOCK = 1024  # boxes taken in at once, at the least; this bounds the pairs when they all overlap
_FEW = 96  # up to this many boxes, comparing every pair is the quickest way


def suppress(
    faces: Faces, threshold: float, vote: bool = False, detail: np.ndarray | float = 1
) -> Faces:
    """Drop each face whose IoU with a better one that stays is above `threshold`.

    With `vote`, a face that stays gets the score-weighted mean of its own box and landmarks and
    those of the faces that it drops. Each face's `detail` weights its landmarks further.
    """
    if len(faces) < 2:
        return faces
    owner = np.arange(len(faces))
    kept, start = owner[:0], 0
    while start < len(faces):
        stop = start + max(_BLOCK, 2 * len(kept))
        rows = np.concatenate([kept, owner[start:stop]])
        owner[rows] = rows[_owners(faces.boxes[rows], threshold)]
        kept, start = rows[owner[rows] == rows], stop
    if not vote:
        return faces.select(kept)
    order = owner.argsort(kind="stable")
    starts = owner[order].searchsorted(kept)
    weights = faces.scores.astype(float) + 1e-12

    def voted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(values[order].T * weights[order], starts, -1)
        return (sums / np.add.reduceat(weights[order], starts)).T.astype(np.float32)

    points = None if faces.landmarks is None else voted(faces.landmarks, weights * detail)
    return Faces(voted(faces.boxes, weights), faces.scores[kept], points)


def _owners(boxes: np.ndarray, threshold: float) -> np.ndarray:
    """For boxes sorted best first: the box that suppresses each one, or itself if it stays."""
    better, worse = pairs = overlapping_pairs(boxes, threshold)
    stays = np.ones(len(boxes), bool)
    while len(better):
        # A box that no undecided better one overlaps stays, and settles all that it overlaps.
        threatened = np.zeros(len(boxes), bool)
        threatened[worse] = True
        stays[worse[~threatened[better]]] = False
        undecided = stays[better] & stays[worse]
        better, worse = better[undecided], worse[undecided]
    better, worse = pairs
    owner = np.arange(len(boxes))
    np.minimum.at(owner, worse[stays[better]], better[stays[better]])
    return owner


def overlapping_pairs(boxes: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the higher index of each pair with an IoU above `threshold`."""
    if len(boxes) <= _FEW:
        first, second = np.nonzero(iou(boxes[:, None], boxes) > threshold)
        return first[first < second], second[first < second]
    first, second = _neighbours(boxes.astype(float), threshold)
    close = iou(boxes.take(first, axis=0), boxes.take(second, axis=0)) > threshold
    return np.minimum(first, second)[close], np.maximum(first, second)[close]


def _neighbours(boxes: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pair, once, that may share more than `threshold` of both widths and both heights.

    The image is cut into horizontal bands, and each band is swept from left to right.
    """
    left, top = (boxes[:, :2] - boxes[:, :2].min(axis=0)).T
    width, height = (sides(boxes).clip(0) * (1 - 0.999 * threshold)).T
    # Of such a pair, one box has its left edge within the other's `width`, and likewise its top.
    band_height = max(2 * height.mean(), 1e-6)
    first_band = (top / band_height).astype(int)
    box, band = _ranges(first_band, ((top + height) / band_height).astype(int) + 1)
    place = band * ((left + width).max() + 1) + left[box]  # the bands, laid end to end
    order = place.argsort()
    box, band, place = box[order], band[order], place[order]
    one, other = _ranges(np.arange(len(box)) + 1, place.searchsorted(place + width[box], "right"))
    starts_here = band == first_band[box]
    once = starts_here[one] | starts_here[other]  # they have not met in a band above
    return box[one[once]], box[other[once]]


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All of the numbers in some ranges, after the index of the range that each is in."""
    counts = np.maximum(stops - starts, 0)
    which = np.arange(len(starts)).repeat(counts)
    return which, np.arange(len(which)) + (starts - counts.cumsum() + counts).repeat(counts)
