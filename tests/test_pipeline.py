import contextlib
import dataclasses
import itertools
import logging
import pickle

import numpy as np
import pytest
from PIL import Image

from emface_jax.boxes import sides
from emface_jax.config import load_config
from emface_jax.data import appearance, augment
from emface_jax.data.augment import Augmentation
from emface_jax.data.backgrounds import read_backgrounds
from emface_jax.data.datasets import DataSource
from emface_jax.data.decoded import DecodedImages
from emface_jax.data.examples import Example
from emface_jax.data.mosaics import Mosaics
from emface_jax.data.pipeline import BatchMaker, training_batches
from emface_jax.faces import Labels


def augmentation(sampling, **shares):
    return Augmentation(96, sampling, 3.0, (16, 32, 64), (0, 0, 0), **shares)


def batches_of(examples, count, start_step=0, host=0, hosts=1, photos=(), **data):
    changes = {"data.image_size": 32, "train.batch_size": 4, "train.seed": 3}
    config = load_config("emface_r50", changes | {f"data.{k}": v for k, v in data.items()})
    batches = training_batches(BatchMaker(config, examples, photos, host, hosts, hosts), start_step)
    with contextlib.closing(batches):
        return [
            {k: np.array(v) for k, v in batch.items()} for batch in itertools.islice(batches, count)
        ]


def take(examples, count, **options):
    return np.stack([batch["image"] for batch in batches_of(examples, count, **options)])


@pytest.fixture
def examples():
    return DataSource(kind="drawn").open("train").listed[:10]


@pytest.fixture
def same_colours(monkeypatch):
    monkeypatch.setattr(augment, "recolour", lambda image, _: image)
    monkeypatch.setattr(augment, "_OTHER_BORDER", 0)


@pytest.mark.parametrize("sampling", ["paper", "faces"])
def test_a_box_stays_on_its_pixels_through_every_augmentation(sampling, same_colours):
    checked = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        height, width = rng.integers(40, 400, 2)
        left, top = rng.integers(-5, [width - 20, height - 20])
        right, bottom = rng.integers(10, 120, 2) + np.array([left, top])
        image = np.zeros((height, width, 3), np.uint8)
        image[max(top, 0) : bottom, max(left, 0) : right] = 255
        labels = Labels.of([left, top, right, bottom])
        crop, labels = augmentation(sampling, turned=0.5, portraits=0.3)(image, labels, rng)
        assert crop.shape == (96, 96, 3) and (sides(labels.boxes) > 3).all()
        if len(labels):
            ys, xs = np.nonzero(crop[..., 0] > 127)
            np.testing.assert_allclose(
                labels.boxes[0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.01
            )
            checked += 1
    assert checked > 120


def test_landmarks_stay_on_their_pixels_through_every_augmentation(same_colours):
    """Each point is a dot of its own colour. In a mirrored crop, the pairs trade colours."""
    colours = np.uint8([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (0, 255, 255)])
    points = np.float32([[130, 120], [170, 120], [150, 150], [134, 176], [166, 176]])
    image = np.zeros((300, 340, 3), np.uint8)
    for (x, y), colour in zip(points.astype(int), colours, strict=True):
        image[y - 9 : y + 9, x - 9 : x + 9] = colour
    labels = Labels.of([110, 90, 190, 200]).replace(landmarks=points[None])
    crops, orders = augmentation("faces", turned=0.5, tilted=0.5, portraits=0.3), []
    for seed in range(200):
        crop, moved = crops(image, labels, np.random.default_rng(seed))
        if (
            len(moved)
            and sides(moved.boxes).min() > 30
            and (np.abs(moved.landmarks - 48) < 40).all()
        ):
            dots = [
                np.argwhere(((crop > 127) == (c > 127)).all(axis=2)).mean(axis=0)[::-1] + 0.5
                for c in colours
            ]
            apart = np.linalg.norm(moved.landmarks[0, :, None] - dots, axis=-1)
            assert apart.min(axis=1).max() < 0.8
            orders.append(tuple(apart.argmin(axis=1)))
            left_eye, right_eye, nose = moved.landmarks[0, :3] @ (1, 1j)
            assert ((nose - left_eye) / (right_eye - left_eye)).imag > 0  # never inside out
    assert len(orders) > 50 and set(orders) == {(0, 1, 2, 3, 4), (1, 0, 2, 4, 3)}


def test_a_mosaics_labels_stay_on_their_pixels_and_within_its_room(same_colours):
    """The faces are white, with a red dot for every landmark."""
    image = np.zeros((400, 400, 3), np.uint8)
    image[150:250, 160:240], image[170:190, 190:210] = 255, (255, 0, 0)
    points = np.tile(np.float32([200, 180]), (1, 5, 1))
    example = Example("a", Labels.of([160, 150, 240, 250]).replace(landmarks=points))
    crops, counts = dataclasses.replace(augmentation("faces", turned=0.5), size=300), set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        crop, labels = Mosaics([example], 10)(crops, lambda e: (image, e.labels), rng)
        painted = np.zeros(crop.shape[:2], bool)
        for (left, top, right, bottom), (x, y) in zip(
            labels.boxes.round().astype(int), labels.landmarks[:, 2].astype(int), strict=True
        ):
            painted[top:bottom, left:right] = True
            assert crop[y, x].tolist() == [255, 0, 0]
        assert (painted == (crop[..., 0] > 127)).mean() > 0.985
        counts.add(len(labels))
    assert counts == {4, 9, 10}


def test_faces_that_degrading_makes_illegible_are_ignored(photo):
    labels, crops = (
        Labels.of([[150, 40, 300, 200], [300, 100, 320, 120]]),
        augmentation("faces", degraded=1),
    )
    kept = [crops(photo, labels, np.random.default_rng(seed))[1] for seed in range(100)]
    sizes, ignored = (
        np.concatenate(x)
        for x in ([sides(k.boxes).min(axis=1) for k in kept], [k.ignore for k in kept])
    )
    assert ignored[sizes < 10].mean() > 0.4 and not ignored[sizes > 30].any()


def test_every_fourth_step_has_a_quarter_as_many_crops_of_twice_the_side(examples):
    shapes = [batch["image"].shape[:2] for batch in batches_of(examples, 8, large_every=4)]
    assert shapes == [(4, 32), (4, 32), (4, 32), (1, 64)] * 2


def test_backgrounds_have_no_faces_and_a_fifth_is_held_out(examples, tmp_path):
    (folder := tmp_path / "backgrounds").mkdir()
    for index in range(10):
        Image.new("RGB", (50, 40), "white").save(folder / f"{index}.png")
    (folder / "lookalikes.txt").write_text("0.png\n1\n5 5 20 20\n1.png\n1\n5 5 9 9 0 0 0 1\n")
    training, held_out = read_backgrounds(tmp_path)
    assert [[e.name[0] for e in part] for part in (training, held_out)] == [
        list("0235678"),
        list("49"),
    ]
    batches = batches_of(examples, 20, photos=training, backgrounds=0.5)
    background, present = (
        np.concatenate([b[k] for b in batches]) for k in ("background", "present")
    )
    assert 0.3 < background.mean() < 0.7 and not present[background].any() and present.any()


def test_processes_and_kept_pixels_give_the_same_batches(examples, tmp_path):
    whole = take(examples, 6)
    np.testing.assert_array_equal(take(examples, 6, processes=2, decoded_dir=str(tmp_path)), whole)
    next(tmp_path.iterdir()).write_bytes(b"cut short")
    np.testing.assert_array_equal(take(examples, 6, decoded_dir=str(tmp_path)), whole)


def test_kept_pixels_stay_open_and_do_not_travel_to_other_processes(examples, tmp_path):
    decoded = DecodedImages(tmp_path)
    empty = pickle.dumps(decoded)
    written, mapped, again = (decoded.pixels(examples[0]) for _ in range(3))
    np.testing.assert_array_equal(written, mapped)
    assert again is mapped and pickle.dumps(decoded) == empty


def test_colours_change_within_the_papers_limits():
    grey = np.full((4, 4, 3), 128, np.uint8)
    levels = [
        appearance.recolour(grey, np.random.default_rng(seed))[0, 0, 0] for seed in range(300)
    ]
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
