"""Following faces from frame to frame, by where they are and how they move.

A *path* is the motion of what seems to be one face, and is what a mask follows. A *track* is a
stretch of a path that is surely one person. A path starts a new track wherever that is in doubt.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from emface_jax.boxes import centres, from_centres, size_of
from emface_jax.faces import Faces
from emface_jax.inference.nms import overlapping_pairs
from emface_jax.media.clips import Frame

LONGEST_MISS = 0.8  # seconds for which a path waits for its face
MOTION_SECONDS = 0.25  # a path's speed is that over so long
_JITTER_SECONDS = 0.12  # motion over less time than this is mostly the detector's jitter

# Distances are from where a face was expected, in face sizes.
_SURE_DISTANCE, _USUAL_DISTANCE, _FARTHEST = 0.5, 0.9, 4.0
_TOP_SPEED = 20.0  # a second; a face that is further off than usual is followed only at once:
_DASH_SECONDS = 0.21
_STRONG = 1.6  # and only if it scores this many times `sure_score`, both before and after
_MOST_GROWTH = 2.0
_CLOSE_IOU = 0.1  # two faces that overlap by more can be mistaken for each other
_LOOK_SIDE, _CHANGED_LOOK = 8, 0.55  # a face's thumbnail, and the correlation of another person's


class Link(NamedTuple):
    """What one detection belongs to."""

    path: int
    track: int
    in_doubt: bool  # it is so close to another face that the two may have been swapped


@dataclass
class _Path:
    link: Link
    look: np.ndarray
    best_score: float = 0
    last_score: float = 0
    missed: int = 0  # frames
    recent: deque[tuple[float, np.ndarray]] = field(default_factory=deque)  # times and boxes

    def expected(self, time: float) -> np.ndarray:
        (first_time, first), (last_time, last) = self.recent[0], self.recent[-1]
        return last + shift_per_second(first, last, last_time - first_time) * (time - last_time)


def shift_per_second(first: np.ndarray, last: np.ndarray, seconds: float) -> np.ndarray:
    """What to add to a box to go on with the motion of its centre."""
    moved = centres(last - first) / math.copysign(max(abs(seconds), _JITTER_SECONDS), seconds)
    return np.concatenate([moved, moved])


class Tracker:
    """`sure_score` is the score from which a path counts as a face that others may be taken for."""

    def __init__(self, sure_score: float) -> None:
        self._sure_score = sure_score
        self._paths: list[_Path] = []
        self._path_numbers, self._track_numbers = itertools.count(1), itertools.count(1)

    def update(self, frame: Frame, faces: Faces, cut: bool) -> list[Link]:
        """A link for each of a frame's faces."""
        time = frame.time
        paths = [
            path
            for path in self._paths
            if not cut and (not path.missed or time - path.recent[-1][0] <= LONGEST_MISS)
        ]
        expected = np.reshape([path.expected(time) for path in paths], (-1, 4))
        waited = np.array([time - path.recent[-1][0] for path in paths])
        dash = np.clip(_TOP_SPEED * waited, _USUAL_DISTANCE, _FARTHEST)
        reach = np.where(waited <= _DASH_SECONDS, dash, _USUAL_DISTANCE)
        reach = np.minimum(reach, self._reach(np.array([path.last_score for path in paths])))
        matches = _assign(expected, waited, reach, faces.boxes, self._reach(faces.scores))
        places, owners, continued = list(expected), [], []
        for path in paths:
            path.missed += 1
        for row, (box, score, _) in enumerate(faces):
            look, (owner, distance) = (
                _look(frame.pixels, box),
                matches.get(row, (len(paths), np.inf)),
            )
            if owner == len(paths):
                paths.append(_Path(Link(next(self._path_numbers), 0, False), look))
                places.append(box)
            path, places[owner] = paths[owner], box
            continued.append(distance <= _SURE_DISTANCE and look @ path.look > _CHANGED_LOOK)
            path.look, path.best_score, path.missed = look, max(path.best_score, score), 0
            path.last_score = score
            path.recent.append((time, box))
            while len(path.recent) > 2 and time - path.recent[1][0] >= MOTION_SECONDS:
                path.recent.popleft()
            owners.append(owner)
        crowded = self._crowded(paths, np.reshape(places, (-1, 4)))
        for owner, same in zip(owners, continued, strict=True):
            link, in_doubt = paths[owner].link, bool(crowded[owner])
            if in_doubt != link.in_doubt or not link.track or not (same or in_doubt):
                paths[owner].link = Link(link.path, next(self._track_numbers), in_doubt)
        for path, in_doubt in zip(paths, crowded, strict=True):
            if in_doubt and not path.link.in_doubt:  # it is unseen, and someone passes over it
                path.link = path.link._replace(track=0)
        self._paths = paths
        return [paths[owner].link for owner in owners]

    def _reach(self, scores: np.ndarray) -> np.ndarray:
        """How far a detection may be linked. Weak ones would chain into a mask that wanders."""
        strong, sure = scores > _STRONG * self._sure_score, scores > self._sure_score
        return np.select([strong, sure], [_FARTHEST, _USUAL_DISTANCE], _SURE_DISTANCE)

    def _crowded(self, paths: list[_Path], places: np.ndarray) -> np.ndarray:
        """Which paths overlap another face's."""
        one, other = overlapping_pairs(places, _CLOSE_IOU)
        is_face = np.array([path.best_score > self._sure_score for path in paths], bool)
        crowded = np.zeros(len(paths), bool)
        crowded[one[is_face[other]]] = crowded[other[is_face[one]]] = True
        return crowded


def _assign(
    expected: np.ndarray,
    waited: np.ndarray,
    reach: np.ndarray,
    boxes: np.ndarray,
    box_reach: np.ndarray,
) -> dict[int, tuple[int, float]]:
    """For each box that goes on with a path: that path, and the distance from it."""
    if not len(expected) or not len(boxes):
        return {}
    size = size_of(expected) + 1
    around = from_centres(centres(expected), 2 * (reach * size)[:, None])
    path, box = overlapping_pairs(np.vstack([around, boxes]), 0)
    across = (path < len(expected)) & (box >= len(expected))
    path, box = path[across], box[across] - len(expected)
    distance = np.linalg.norm(centres(expected[path]) - centres(boxes[box]), axis=1) / size[path]
    growth = np.abs(np.log((size_of(boxes[box]) + 1) / size[path]))
    near = (distance <= np.minimum(reach[path], box_reach[box])) & (growth <= np.log(_MOST_GROWTH))
    path, box, distance = path[near], box[near], (distance + growth / 2)[near]
    # Each box may also go to a column of its own, which starts a new path. The root keeps a chain
    # of middling matches from displacing good ones.
    own = np.arange(len(boxes))
    costs = np.sqrt(
        np.concatenate([distance + 0.2 * waited[path], np.full(len(own), _FARTHEST + 1)])
    )
    places = np.concatenate([box, own]), np.concatenate([path, len(expected) + own])
    chosen = min_weight_full_bipartite_matching(coo_array((1 + costs, places)).tocsr())[1]
    taken = chosen[box] == path
    pairs = zip(path[taken].tolist(), distance[taken].tolist(), strict=True)
    return dict(zip(box[taken].tolist(), pairs, strict=True))


def _look(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A face's thumbnail as a unit vector, which does not change with the light's strength."""
    left, top, right, bottom = box.astype(int).tolist()
    face = pixels[
        min(top, len(pixels) - 1) : bottom + 1, min(left, pixels.shape[1] - 1) : right + 1
    ]
    sampled = cv2.resize(face, (2 * _LOOK_SIDE, 2 * _LOOK_SIDE))
    values = cv2.resize(sampled, (_LOOK_SIDE, _LOOK_SIDE)).ravel().astype(np.float32)
    values -= values.mean()
    return values / max(float(np.linalg.norm(values)), 1e-6)
