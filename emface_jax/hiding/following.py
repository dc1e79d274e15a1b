"""From a video's detections to where each face's mask is in every frame."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from emface_jax.boxes import size_of
from emface_jax.faces import Faces
from emface_jax.hiding.record import Region
from emface_jax.media.clips import Frame
from emface_jax.media.tracking import MOTION_SECONDS, Link, Tracker, shift_per_second

HOLD_SECONDS = 0.4  # a mask comes this long before its face is first found, and stays after
# Among many frames, almost anything passes a cautious threshold once. So a path is a face when its
# scores exceed the threshold by this much in all, or in a very short shot by less.
_EVIDENCE, _EVIDENCE_A_FRAME = 0.2, 0.01
_SMOOTHED_SECONDS = 0.1  # on either side
_MOST_SMOOTHING = 0.06  # of a face's size: smoothing never takes a mask further from its detection


class _Detection(NamedTuple):
    frame: int
    box: np.ndarray
    score: float
    link: Link


def follow(found: Iterable[tuple[Frame, bool, Faces]], sure_score: float) -> list[Region]:
    """A region for each track. Weak detections go on with a path, and do not make one a face."""
    tracker, times, shots = Tracker(sure_score), [], [0]
    paths: dict[int, list[_Detection]] = defaultdict(list)
    for frame, cut, faces in found:
        times.append(frame.time)
        shots += [frame.number] * cut
        for (box, score, _), link in zip(faces, tracker.update(frame, faces, cut), strict=True):
            paths[link.path].append(_Detection(frame.number, box, score, link))
    shots.append(len(times))
    clock, regions = np.array(times), list[Region]()
    for detections in paths.values():
        shot = bisect.bisect_right(shots, detections[0].frame)
        best = max(detections, key=lambda one: one.score)
        frames = range(shots[shot - 1], shots[shot])
        evidence = sum(max(0, one.score - sure_score) for one in detections)
        if evidence > min(_EVIDENCE, _EVIDENCE_A_FRAME * (len(frames) - 1)):
            regions += _tracks(detections, clock, frames)
        else:
            row = np.array([[best.frame, times[best.frame], *best.box]])
            regions.append(
                Region(
                    rows=row, score=best.score, best_frame=best.frame, covered=False, doubtful=True
                )
            )
    return regions


def _tracks(detections: list[_Detection], clock: np.ndarray, shot: range) -> Iterator[Region]:
    seen = np.array([one.frame for one in detections])
    when, boxes = clock[seen], _smoothed(clock[seen], np.array([one.box for one in detections]))
    first, stop = clock.searchsorted(
        [when[0] - HOLD_SECONDS - 1e-6, when[-1] + HOLD_SECONDS + 1e-6]
    )
    frames = np.arange(max(first, shot.start), min(stop, shot.stop))
    times = clock[frames]
    places = np.column_stack([np.interp(times, when, edge) for edge in boxes.T])
    # Before and after the detections, a mask goes on as its face moved.
    inner = when.searchsorted([when[0] + MOTION_SECONDS, when[-1] - MOTION_SECONDS])
    for end, other, beyond in (0, inner[0], np.minimum), (-1, inner[1], np.maximum):
        other = min(other, len(when) - 1)
        shift = shift_per_second(boxes[other], boxes[end], when[end] - when[other])
        places += beyond(times - when[end], 0)[:, None] * shift
    # A frame between two tracks goes to the one in doubt, if either is, since that stays covered.
    links = [one.link for one in detections]
    after = seen.searchsorted(frames).clip(0, len(seen) - 1)
    before = (seen.searchsorted(frames, "right") - 1).clip(0)
    owners = [
        links[a] if links[a].in_doubt else links[b] for b, a in zip(before, after, strict=True)
    ]
    bests = {one.link: one for one in sorted(detections, key=lambda one: one.score)}
    rows, start = np.column_stack([frames, times, places]), 0
    for link, run in itertools.groupby(owners):
        stop, best = start + len(list(run)), bests[link]
        yield Region(
            rows=rows[start:stop],
            score=best.score,
            best_frame=best.frame,
            in_doubt=link.in_doubt,
            continues=start > 0,
        )
        start = stop


def _smoothed(times: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The mean of the nearby boxes, as many before as after, so that motion is not delayed."""
    rows = np.arange(len(times))
    before = rows - times.searchsorted(times - _SMOOTHED_SECONDS)
    after = times.searchsorted(times + _SMOOTHED_SECONDS, "right") - 1 - rows
    reach = np.minimum(before, after)
    sums = np.vstack([np.zeros(4), boxes.cumsum(axis=0, dtype=float)])
    means = (sums[rows + reach + 1] - sums[rows - reach]) / (2 * reach + 1)[:, None]
    most = _MOST_SMOOTHING * size_of(boxes)[:, None]
    return boxes + (means - boxes).clip(-most, most)
