"""Tracks, and where their masks go, on made-up detections."""

import numpy as np
import pytest

from emface_jax import Faces
from emface_jax.boxes import iou
from emface_jax.hiding.following import follow
from emface_jax.hiding.record import Schedule
from emface_jax.media.clips import Frame
from emface_jax.media.cuts import with_cuts

RATE = 25
RAMP = np.broadcast_to(np.arange(400, dtype=np.uint8)[:, None, None] // 2, (400, 2000, 3))


def regions_of(boxes, cuts=(), score=0.9, pixels=lambda _: RAMP):
    frames = []
    for number, some in enumerate(boxes):
        some = np.reshape(some, (-1, 4)).astype(np.float32)
        faces = Faces(some, np.full(len(some), score))
        frames.append((Frame(number, number / RATE, pixels(number)), number in cuts, faces))
    return follow(frames, sure_score=0.3)


def masks(regions, count):
    schedule = Schedule(regions)
    return [schedule.boxes_at(number / RATE) for number in range(count)]


def walk(start, speed, count=60, top=20):
    return [
        np.array([start + speed * n, top, start + speed * n + 40, top + 50.0]) for n in range(count)
    ]


def test_one_mask_follows_a_face_through_misses_with_no_trail():
    path = walk(100, 6)
    regions = regions_of(
        [box if 10 <= n < 25 or 40 <= n < 50 else [] for n, box in enumerate(path)]
    )
    assert len(regions) == 1
    for box, covered in zip(path, masks(regions, 60), strict=True):
        assert len(covered) == 1 and iou(box, covered[0]) > 0.98


def test_a_fast_face_is_followed_through_a_gap():
    path = walk(0, 30, 6)
    regions = regions_of([box if n in (0, 5) else [] for n, box in enumerate(path)])
    assert all(
        iou(box, covered).max() > 0.99 for box, covered in zip(path, masks(regions, 6), strict=True)
    )


def test_a_mask_is_held_by_time_and_stops_at_a_cut():
    seen = [walk(0, 0)[0] if n == 20 else [] for n in range(40)]
    assert np.flatnonzero([len(x) for x in masks(regions_of(seen), 40)]).tolist() == list(
        range(10, 31)
    )
    assert np.flatnonzero([len(x) for x in masks(regions_of(seen, (18, 23)), 40)]).tolist() == list(
        range(18, 23)
    )


def test_a_mask_is_steadier_than_its_detections():
    noisy = np.array(walk(100, 2)) + np.random.default_rng(0).normal(0, 1.5, (60, 4))
    smooth = np.vstack(masks(regions_of(noisy), 60))
    assert np.diff(smooth, 2, axis=0).std() < np.diff(noisy, 2, axis=0).std() / 2


def test_weak_detections_alone_are_doubtful_and_not_covered():
    (region,) = regions_of(walk(0, 1), score=0.25)
    assert region.doubtful and not region.covered


def test_another_look_in_the_same_place_is_another_track():
    regions = regions_of(walk(50, 0, 20), pixels=lambda n: RAMP if n < 10 else RAMP[::-1])
    assert [region.rows[0, 0] for region in regions] == [0, 10]


@pytest.mark.parametrize("seed", range(20))
def test_a_sure_track_is_never_two_people(seed):
    """They cross or turn back, and are missed at times. While they overlap, one is unseen."""
    rng = np.random.default_rng(seed)
    people = [np.array(walk(200, 5)), np.array(walk(500, -5, top=20 + rng.uniform(0, 20)))]
    if seed % 2:
        people = [np.vstack([path[:30], path[:30][::-1]]) for path in people]
    seen = []
    for both in zip(*people, strict=True):
        hidden = rng.integers(2) if iou(*both) > 0.3 else None
        seen.append(
            [
                box + rng.normal(0, 1, 4)
                for i, box in enumerate(both)
                if i != hidden and rng.random() > 0.1
            ]
        )
    regions = regions_of(seen)
    sure = [region for region in regions if not region.in_doubt]
    assert 4 <= len(sure) <= 6
    for kept in sure:
        frames = kept.rows[:, 0].astype(int)
        best = kept.rows[frames == kept.best_frame][0, 2:]
        other = min(people, key=lambda path: iou(best, path[kept.best_frame]))
        left = masks([region for region in regions if region is not kept], 60)
        assert all(iou(other[n], left[n]).max(initial=0) > 0.4 for n in frames)


def test_a_crowd_keeps_its_tracks():
    grid = np.array([walk(45 * x, 0, 1, 55 * y)[0] for x in range(20) for y in range(4)])
    jitter = np.random.default_rng(0).normal(0, 0.7, (12, 80, 4))
    assert (
        len(regions_of([(grid + (3 * n, 0, 3 * n, 0) + jitter[n]).clip(0) for n in range(12)]))
        == 80
    )


def test_a_cut_is_found_and_a_flash_or_a_pan_is_none(photo):
    pan = [photo[:200, 25 * n : 25 * n + 200] for n in range(10)]
    other = [np.ascontiguousarray(photo[120:, :200][::-1])] * 5
    pictures = [*pan, *other, np.full_like(other[0], 250), *other]
    frames = (Frame(n, n / RATE, np.ascontiguousarray(x)) for n, x in enumerate(pictures))
    results = list(with_cuts(frames))
    assert len(results) == 21 and [frame.number for frame, cut in results if cut] == [10]


@pytest.mark.parametrize(
    ("scores", "frames", "covered"),
    [([0.3], 50, False), ([0.3] * 5, 50, True), ([0.5], 50, True), ([0.3], 2, True)],
)
def test_a_weak_face_is_covered_once_it_is_seen_often_enough(scores, frames, covered):
    pixels, box = np.zeros((90, 90, 3), np.uint8), np.float32([[20, 20, 50, 60]])
    seen = [Faces(box, np.float32([score])) for score in scores] + [Faces.empty()] * frames
    found = ((Frame(n, n / 25, pixels), False, seen[n]) for n in range(frames))
    assert {region.covered for region in follow(found, 0.25)} == {covered}
