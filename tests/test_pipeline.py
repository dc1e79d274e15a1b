import dataclasses
import itertools
import logging

import numpy as np
import pytest

from emface_jax.boxes import sides
from emface_jax.data import augment
from emface_jax.data.augment import Augmentation
from emface_jax.data.datasets import DataSource
from emface_jax.data.pipeline import training_batches


def augmentation(sampling, size=96):
    return Augmentation(size, sampling, 3.0, (16, 32, 64), (0, 0, 0))


def take(examples, count, **options):
    batches = training_batches(examples, augmentation("paper", 32), seed=3, batch_size=4, **options)
    return np.stack([batch["image"] for batch in itertools.islice(batches, count)])


@pytest.fixture
def examples():
    return DataSource(kind="drawn").open("train").listed[:10]


@pytest.mark.parametrize("sampling", ["paper", "faces"])
def test_a_box_stays_on_its_pixels_through_every_augmentation(sampling, monkeypatch):
    monkeypatch.setattr(augment, "recolour", lambda image, _: image)
    checked = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        height, width = rng.integers(40, 400, 2)
        left, top = rng.integers(-5, [width - 20, height - 20])
        right, bottom = rng.integers(10, 120, 2) + np.array([left, top])
        image = np.zeros((height, width, 3), np.uint8)
        image[max(top, 0) : bottom, max(left, 0) : right] = 255
        box = np.float32([[left, top, right, bottom]])
        crop, boxes, _ = augmentation(sampling)(image, box, np.zeros(1, bool), rng)
        assert crop.shape == (96, 96, 3) and (sides(boxes) > 3).all()
        if len(boxes):
            ys, xs = np.nonzero(crop[..., 0] > 127)
            np.testing.assert_allclose(
                boxes[0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.01
            )
            checked += 1
    assert checked > 120


def test_colours_change_within_the_papers_limits():
    grey = np.full((4, 4, 3), 128, np.uint8)
    levels = [augment.recolour(grey, np.random.default_rng(seed))[0, 0, 0] for seed in range(300)]
    assert 111 <= min(levels) < 116 and 140 < max(levels) <= 145


def test_a_batch_depends_only_on_the_seed_and_the_step(examples):
    whole = take(examples, 6, threads=1)
    np.testing.assert_array_equal(take(examples, 2, start_step=4, threads=3), whole[4:])
    for host in 0, 1:
        np.testing.assert_array_equal(take(examples, 6, host=host, hosts=2), whole[:, host::2])
    assert len(np.unique(whole.reshape(24, -1), axis=0)) == 24


def test_an_unreadable_image_is_named_once_and_shifts_nothing(
    examples, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("emface_jax"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("emface_jax"), "propagate", False)
    (tmp_path / "bad.png").write_bytes(examples[2].image().read_bytes()[:200])
    broken = [*examples]
    broken[2] = dataclasses.replace(examples[2], image=lambda: tmp_path / "bad.png")
    differs = (take(broken, 5, threads=1) != take(examples, 5)).any(axis=(2, 3, 4))
    assert differs.sum() == 2  # once in each epoch
    assert caplog.text.count("bad.png") == 1
