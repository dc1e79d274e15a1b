"""Which faces a detector finds at one threshold, and how near its landmarks come."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emface_jax.boxes import sides
from emface_jax.data.examples import Example
from emface_jax.evaluation.ap import nearest_faces, outcomes
from emface_jax.faces import Faces

FOUND_ERROR = 0.5  # of landmarks: a face with no detection nearer than this is not found
_HEIGHTS = (0, 10, 20, 40, 80, 160, np.inf)
_CONDITIONS = {  # WIDER FACE's, in the order of `Labels.conditions`
    "Blur": ("none", "some", "heavy"),
    "Light": ("normal", "extreme"),
    "Occlusion": ("none", "partial", "heavy"),
    "Pose": ("typical", "atypical"),
}


class Matches(NamedTuple):
    """One detector's results on some examples, image by image."""

    face_scores: list[np.ndarray]  # the score that finds each labelled row, or -inf
    false: list[Faces]  # the detections that are no face, or are a face's second
    usable: list[np.ndarray]

    @classmethod
    def of(cls, found: Mapping[str, Faces], examples: Sequence[Example]) -> Matches:
        matches = cls([], [], [example.usable for example in examples])
        for example in examples:
            faces = found[example.name]
            nearest = nearest_faces(faces.boxes, example.boxes)
            counted, correct = outcomes(nearest, example.usable)
            scores = np.full(len(example.boxes), -np.inf)
            scores[nearest[correct]] = faces.scores[correct]
            matches.face_scores.append(scores)
            matches.false.append(faces.select(counted & ~correct))
        return matches

    def precision_recall(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over faces of every size, counting the scores at or above each threshold."""
        right = np.sort(np.concatenate(self.face_scores)[np.concatenate(self.usable)])
        wrong = np.sort(np.concatenate([faces.scores for faces in self.false]))
        hits, alarms = (len(x) - x.searchsorted(thresholds) for x in (right, wrong))
        return hits / np.maximum(hits + alarms, 1), hits / max(len(right), 1)

    def best_threshold(self) -> float:
        """The one with the highest F1."""
        scores = np.unique(np.concatenate(self.face_scores))
        scores = scores[np.isfinite(scores)]
        if not len(scores):
            return 0.0
        precision, recall = self.precision_recall(scores)
        return float(scores[np.argmax(precision * recall / (precision + recall))])


def face_groups(examples: Sequence[Example]) -> Iterator[tuple[str, np.ndarray]]:
    """Named masks over all of the examples' rows: by height, and by any stated condition."""
    usable = np.concatenate([example.usable for example in examples])
    heights = np.concatenate([sides(example.boxes)[:, 1] for example in examples])
    yield "All", usable
    for least, most in itertools.pairwise(_HEIGHTS):
        name = f"{least} to {most}" if most < np.inf else f"{least} and over"
        yield f"Height: {name}", usable & (heights >= least) & (heights < most)
    tables = [e.labels.conditions for e in examples if e.labels.conditions is not None]
    if len(tables) == len(examples) and (conditions := np.concatenate(tables)).any():
        for column, (kind, levels) in zip(conditions.T, _CONDITIONS.items(), strict=True):
            for level, name in enumerate(levels):
                yield f"{kind}: {name}", usable & (column == level)


def landmark_errors(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each labelled face [N, 5, 2], the nearest detection's mean distance from its points.

    It is a share of the distance between the labelled eyes, and infinite with no detection.
    """
    between_eyes = np.linalg.norm(truth[:, 0] - truth[:, 1], axis=-1)
    distances = np.linalg.norm(truth[:, None] - found, axis=-1).mean(axis=-1)
    return distances.min(axis=1, initial=np.inf) / np.maximum(between_eyes, 1e-6)
