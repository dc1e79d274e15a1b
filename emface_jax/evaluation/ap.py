"""WIDER FACE's average precision."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from emface_jax.boxes import iou
from emface_jax.faces import Faces

MATCH_IOU = 0.5
_THRESHOLDS = 1 - np.arange(1, 1001) / 1000
_INCLUSIVE = np.array([0.0, 0, 1, 1])  # the benchmark counts both end pixels of a side
_PAIRS_AT_ONCE = 2**20

# The images of a subset, and for each one which of its boxes must be found.
Subset = Mapping[str, np.ndarray]


class Curve(NamedTuple):
    """Precision and recall at 1,000 falling thresholds."""

    precision: np.ndarray
    recall: np.ndarray

    @property
    def ap(self) -> float:
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall, prepend=0) @ envelope)


def nearest_faces(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each detection, the row of the face that it overlaps most, or -1 below `MATCH_IOU`."""
    nearest = np.full(len(found), -1)
    if len(truth):
        step = max(1, _PAIRS_AT_ONCE // len(truth))
        for start in range(0, len(found), step):
            overlaps = iou(found[start : start + step, None] + _INCLUSIVE, truth + _INCLUSIVE)
            hit = overlaps.max(axis=1) >= MATCH_IOU
            nearest[start : start + step] = np.where(hit, overlaps.argmax(axis=1), -1)
    return nearest


def outcomes(nearest: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of an image's detections count for a subset, and which of those are right."""
    counted = np.append(wanted, True)[nearest]
    first = np.zeros(len(nearest), bool)
    first[np.unique(nearest, return_index=True)[1]] = True
    return counted, first & counted & (nearest >= 0)


def precision_recall(
    found: Mapping[str, Faces], truth: Mapping[str, np.ndarray], subsets: Mapping[str, Subset]
) -> dict[str, Curve]:
    """Each subset's curve, over those of its images that are in `found`."""
    scores = np.concatenate([[], *(faces.scores for faces in found.values())])
    low, high = (scores.min(), scores.max()) if len(scores) else (0, 0)
    nearest, levels = {}, {}
    for name, faces in found.items():
        nearest[name] = nearest_faces(faces.boxes, truth[name])
        share = (faces.scores - low) / (high - low) if high > low else np.ones(len(faces))
        levels[name] = np.searchsorted(-_THRESHOLDS, -share)  # the first threshold that it meets
    curves = {}
    for label, subset in subsets.items():
        proposed, right, total = np.zeros(len(_THRESHOLDS)), np.zeros(len(_THRESHOLDS)), 0
        for name in subset.keys() & found.keys():
            counted, correct = outcomes(nearest[name], subset[name])
            proposed += np.bincount(levels[name][counted], minlength=len(_THRESHOLDS))
            right += np.bincount(levels[name][correct], minlength=len(_THRESHOLDS))
            total += subset[name].sum()
        proposed, right = proposed.cumsum(), right.cumsum()
        curves[label] = Curve(right / np.maximum(proposed, 1), right / max(total, 1))
    return curves
