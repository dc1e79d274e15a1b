"""Covering a face through the frames in which the detector misses it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from emface_jax.boxes import centres, iou, sides

_Frame = TypeVar("_Frame")

_SAME_IOU = 0.6  # a box this close to one that is already covered adds nothing
_FARTHEST = 4  # in face sizes: two sightings further apart are not taken for one face


def bridged(
    frames: Iterable[tuple[_Frame, np.ndarray]], reach: int
) -> Iterator[tuple[_Frame, np.ndarray]]:
    """Give each frame its own boxes and those of the `reach` frames on either side.

    A face that is seen before and after a frame is also covered on the line between the two.
    """
    past: deque[np.ndarray] = deque(maxlen=reach)
    waiting: deque[tuple[_Frame, np.ndarray]] = deque()

    def release() -> tuple[_Frame, np.ndarray]:
        frame, own = waiting.popleft()
        before, after = _sightings(own, past), _sightings(own, [boxes for _, boxes in waiting])
        past.appendleft(own)
        return frame, np.vstack([own, before[0], after[0], _between(*before, *after)])

    for item in frames:
        waiting.append(item)
        if len(waiting) > reach:
            yield release()
    while waiting:
        yield release()


def _sightings(
    own: np.ndarray, nearest_first: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Other frames' boxes that add to a frame's own, and how many frames away each one is."""
    known, gaps = own, []
    for gap, boxes in enumerate(nearest_first, 1):
        new = boxes[iou(boxes[:, None], known).max(axis=1, initial=0) < _SAME_IOU]
        known = np.vstack([known, new])
        gaps += [gap] * len(new)
    return known[len(own) :], np.array(gaps)


def _between(
    before: np.ndarray, since: np.ndarray, after: np.ndarray, until: np.ndarray
) -> np.ndarray:
    """Where each earlier box is now, if it moves steadily to the nearest later one."""
    if not len(before) or not len(after):
        return before[:0]
    distance = np.linalg.norm(centres(before)[:, None] - centres(after), axis=-1)
    partner = distance.argmin(axis=1)
    share = (since / (since + until[partner]))[:, None]
    near = distance.min(axis=1) <= _FARTHEST * sides(before).max(axis=1)
    return (before + share * (after[partner] - before))[near]
