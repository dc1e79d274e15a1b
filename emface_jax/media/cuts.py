"""Finding where one shot of a video ends and the next begins."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from emface_jax.media.clips import Frame

_THUMBNAIL = 32, 18
_NEARBY = 3  # frames on either side; a flash is over within them
_LEAST_CHANGE = 0.3  # as a share of the pictures' own contrast
_LEAST_CONTRAST = 8  # levels; noise in a blank picture is no cut
_SUDDENNESS = (
    2.5  # a cut changes this many times more than the frames near it, which a pan does not
)


def with_cuts(frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
    """Each frame, and whether it starts a new shot."""
    before: deque[np.ndarray] = deque(maxlen=_NEARBY)
    ahead: deque[tuple[Frame, np.ndarray]] = deque()
    for frame in itertools.chain(frames, [None] * _NEARBY):
        if frame is not None:
            ahead.append((frame, _thumbnail(frame.pixels)))
        if ahead and (frame is None or len(ahead) == _NEARBY):
            cut = bool(before) and _is_cut(list(before), [small for _, small in ahead])
            first, small = ahead.popleft()
            before.append(small)
            yield first, cut


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    sampled = cv2.resize(pixels, (4 * _THUMBNAIL[0], 4 * _THUMBNAIL[1]))
    return cv2.resize(sampled, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)


def _change(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(a - b).mean()) / max(float(a.std() + b.std()) / 2, _LEAST_CONTRAST)


def _is_cut(before: list[np.ndarray], after: list[np.ndarray]) -> bool:
    if _change(before[-1], after[0]) < _LEAST_CHANGE:
        return False
    across = min(_change(a, b) for a in before for b in after)
    within = [_change(a, b) for side in (before, after) for a, b in itertools.pairwise(side)]
    usual = float(np.median(within)) if within else 0
    return across > max(_LEAST_CHANGE, _SUDDENNESS * usual)
