"""Greedy non-maximum suppression and box voting, for any number of boxes.

Only boxes that lie near each other are compared, so a crowd costs little more than its size.
"""

import numpy as np

from emface_jax.boxes import iou
from emface_jax.inference.faces import Faces

_BLOCK = 1024  # boxes taken in at once; this bounds the pairs when they all overlap


def suppress(faces: Faces, threshold: float, vote: bool = False) -> Faces:
    """Drop each face whose IoU with a better one that stays is above `threshold`.

    With `vote`, a box that stays becomes the score-weighted mean of itself and those it drops.
    """
    if len(faces) < 2:
        return faces
    owner = np.arange(len(faces))
    kept = owner[:0]
    for start in range(0, len(faces), _BLOCK):
        rows = np.concatenate([kept, owner[start : start + _BLOCK]])
        owner[rows] = rows[_owners(faces.boxes[rows], threshold)]
        kept = rows[owner[rows] == rows]
    if not vote:
        return faces[kept]
    weights = faces.scores.astype(float) + 1e-12
    sums = np.stack([np.bincount(owner, weights * edge)[kept] for edge in faces.boxes.T], axis=1)
    boxes = sums / np.bincount(owner, weights)[kept, None]
    return Faces(boxes.astype(np.float32), faces.scores[kept])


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
    order = boxes[:, 0].argsort()
    left, top, right, bottom = np.ascontiguousarray(boxes[order].T)
    # Such a pair shares more than that fraction of each one's width.
    reach = left.searchsorted(right - 0.999 * threshold * (right - left), side="right")
    rows = np.arange(len(boxes))
    counts = np.maximum(reach - rows - 1, 0)
    first = rows.repeat(counts)
    second = np.arange(len(first)) + (rows + 1 - counts.cumsum() + counts).repeat(counts)
    level = np.flatnonzero((top.repeat(counts) < bottom[second]) & (top[second] < bottom[first]))
    first, second = order[first[level]], order[second[level]]
    close = iou(boxes.take(first, axis=0), boxes.take(second, axis=0)) > threshold
    return np.minimum(first, second)[close], np.maximum(first, second)[close]
