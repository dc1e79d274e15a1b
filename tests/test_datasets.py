"""Users' own datasets, as each tool exports them."""

import dataclasses
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FACE, ROOT, assert_same_faces, crowd
from PIL import Image

from emface_jax import EmfaceError
from emface_jax.boxes import centres, sides, to_xywh
from emface_jax.data import retinaface
from emface_jax.data.datasets import DataSource
from emface_jax.data.drawn import SIZE
from emface_jax.data.wider_format import format_annotations
from emface_jax.faces import Labels
from emface_jax.storage.zoo import load_model


def drawn(split, count):
    """With landmarks in every example, also in those that have no face."""
    none = Labels.of().replace(landmarks=np.zeros((0, 5, 2), np.float32))
    examples = DataSource(kind="drawn").open(split).listed[:count]
    return [e if len(e.boxes) else dataclasses.replace(e, labels=none) for e in examples]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def copy_images(examples, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for example in examples:
        shutil.copy(example.image(), folder)


def coco(examples, prefix="", face=7, scale=1, points=None):
    images = [
        {"id": i, "file_name": prefix + e.name, "width": SIZE, "height": SIZE}
        for i, e in enumerate(examples)
    ]
    labels = [{"image_id": 0, "bbox": [0, 0, 9 * scale, 9 * scale], "category_id": 1}]
    for index, example in enumerate(examples):
        for box, marks in zip(to_xywh(example.boxes), example.labels.landmarks, strict=True):
            flagged = np.column_stack([marks, [2] * 5])[points].ravel().tolist() if points else []
            labels.append(
                {
                    "image_id": index,
                    "bbox": (box * scale).tolist(),
                    "category_id": face,
                    "keypoints": flagged,
                }
            )
    return {
        "images": images,
        "annotations": labels,
        "categories": [{"id": 1, "name": "hat"}, {"id": 7, "name": "Face"}],
    }


def box_row(box, _):
    return [*centres(box) / SIZE, *sides(box) / SIZE]


def yolo(examples, images, labels, row=box_row, face=0):
    """With `face` at 1, each file also holds a hat."""
    copy_images(examples, images)
    for e in examples:
        rows = [[face, *row(*one)] for one in zip(e.boxes, e.labels.landmarks, strict=True)]
        rows += [[0, 0.5, 0.5, 0.1, 0.1]] * face
        put(
            (labels / e.name).with_suffix(".txt"),
            "".join(" ".join(f"{x:.6g}" for x in r) + "\r\n" for r in rows),
        )


def pose_row(box, points):
    return [*box_row(box, points), *np.column_stack([points / SIZE, [2] * 5]).ravel()]


def write_form(root, form, examples, split):
    images, labels, names = (
        root / "images" / split,
        root / "labels" / split,
        "names: {0: hat, 1: face}",
    )
    listing = "".join(f"{{0}}{e.name}\n" for e in examples)
    match form:
        case "wider":
            put(root / f"{split}.txt", format_annotations(examples))
        case "retinaface":
            put(root / split / "label.txt", retinaface.format_labels(examples))
            images = root / split / "images"
        case "coco":
            put(root / f"{split}.json", coco(examples))
        case "coco, fractions and 7.0":
            put(root / f"{split}.json", coco(examples, face=7.0, scale=1 / SIZE))
        case "coco 2017, keypoints with the person's left first":
            put(
                root / f"annotations/person_keypoints_{split}2017.json",
                coco(examples, points=[1, 0, 2, 4, 3]),
            )
            images = root / f"images/{split}2017"
        case "cvat coco":
            name = {"train": "Train", "val": "Validation"}[split]
            put(root / f"annotations/instances_{name}.json", coco(examples))
            images = root / "images" / name
        case "fiftyone coco":
            put(root / split / "labels.json", coco(examples))
            images = root / split / "data"
        case "yolo":
            yolo(examples, images, labels)
        case "roboflow yolo, outlines":
            images = root / split.replace("val", "valid") / "images"
            yolo(
                examples,
                images,
                images.with_name("labels"),
                lambda b, _: b[[0, 1, 2, 1, 2, 3, 0, 3]] / SIZE,
                1,
            )
            put(
                root / "data.yaml",
                "train: ../train/images\nval: ../valid/images\nnames: ['hat', 'face']",
            )
        case "fiftyone yolo, confidences":
            yolo(examples, images, labels, lambda *one: [*box_row(*one), 0.9], 1)
            put(
                root / "dataset.yaml",
                f"path: /elsewhere\ntrain: ./images/train/\nval: ./images/val/\n{names}",
            )
        case "cvat yolo, poses":
            yolo(examples, images, labels, pose_row, 1)
            put(root / f"{split}.txt", listing.format(f"data/images/{split}/"))
            put(
                root / "data.yaml",
                f"path: .\ntrain: train.txt\nval: val.txt\nkpt_shape: [5, 3]\n{names}",
            )
        case "yolo, poses with no yaml":
            yolo(examples, images, labels, lambda b, p: [*box_row(b, p), *p.ravel() / SIZE])
        case "darknet":
            yolo(examples, images := root / f"obj_{split}_data", images, face=1)
            put(
                root / f"{split.replace('val', 'valid')}.txt",
                listing.format(f"data/obj_{split}_data/"),
            )
            put(root / "obj.names", "hat\nface\n")
        case "cvat default":
            put(root / "annotations/instances_default.json", coco(examples))
            images = root / "images/default"
        case "label studio coco":
            put(root / "result.json", coco(examples, "../../label-studio/media/upload/1/"))
            images = root / "images"
        case "label studio yolo":
            yolo(examples, images := root / "images", root / "labels", face=1)
            put(root / "classes.txt", "hat\nface\n")
        case "fiftyone flat":
            put(root / "labels.json", coco(examples))
            images = root / "data"
    copy_images(examples, images)
    return root


def write_dataset(root, form, counts=None):
    for split, count in (counts or {"train": 48, "val": 12}).items():
        write_form(root, form, drawn(split, count), split)
    return root


def assert_same_examples(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert Path(a.name).name == b.name
        np.testing.assert_array_equal(a.boxes, b.boxes)
        np.testing.assert_array_equal(a.labels.ignore, b.labels.ignore)
        np.testing.assert_array_equal(a.pixels(), b.pixels())


SPLIT_FORMS = [
    "wider", "retinaface", "coco", "coco, fractions and 7.0", "cvat coco", "fiftyone coco",
    "coco 2017, keypoints with the person's left first", "yolo", "roboflow yolo, outlines",
    "fiftyone yolo, confidences", "cvat yolo, poses", "yolo, poses with no yaml", "darknet",
]  # fmt: skip
UNSPLIT_FORMS = ["cvat default", "label studio coco", "label studio yolo", "fiftyone flat"]


def test_every_form_gives_the_same_boxes_landmarks_and_ap(emface, stored, tmp_path):
    scores = set()
    for form in SPLIT_FORMS:
        root = write_dataset(tmp_path / form, form, {"train": 3, "val": 12})
        assert_same_examples(DataSource(root).open("train").listed, drawn("train", 3))
        dataset = DataSource(root).open("val")
        assert_same_examples(dataset.listed, drawn("val", 12))
        assert dataset.has_landmarks == bool(re.search("retina|poses|keypoints", form)), form
        for ours, theirs in zip(
            dataset.listed, drawn("val", 12 * dataset.has_landmarks), strict=False
        ):
            if len(theirs.boxes):
                points = ours.labels.landmarks, theirs.labels.landmarks
                np.testing.assert_allclose(*points, atol=0.01)
        scores.add(
            emface("evaluate", "--model", stored / "weights.safetensors", "--data_dir", root)[1]
        )
    assert len(scores) == 1 and float(scores.pop().split()[1]) > 80


def test_a_dataset_with_no_val_split_gets_the_same_one_in_every_form(emface, stored, tmp_path):
    examples, results = {e.name: e for e in drawn("train", 40)}, set()
    for form in *UNSPLIT_FORMS, "yolo", "coco":
        root = write_form(tmp_path / form, form, list(examples.values()), "train")
        train, val = (DataSource(root).open(split).listed for split in ("train", "val"))
        names = [Path(example.name).name for example in train + val]
        assert sorted(names) == list(examples) and 4 <= len(val) <= 14
        assert_same_examples(train + val, map(examples.get, names))
        results.add((*names, emface("evaluate", "--model", stored / "run", "--data_dir", root)[1]))
    assert len(results) == 1


def test_a_split_that_holds_only_another_class_has_no_faces(tmp_path):
    content = coco(drawn("val", 3), face=1)
    put(tmp_path / "a/val.json", content)
    copy_images(drawn("val", 3), tmp_path / "a")
    yolo(drawn("val", 3), tmp_path / "b/images/val", tmp_path / "b/labels/val")
    put(tmp_path / "b/data.yaml", "names: [person, face]")
    for root in "ab":
        assert not any(len(e.boxes) for e in DataSource(tmp_path / root).open("val").listed)
    people = DataSource(tmp_path / "b", category="person").open("val").listed
    assert_same_examples(people, drawn("val", 3))


def test_five_points_that_are_no_faces_landmarks_are_left_out(tmp_path):
    put(tmp_path / "val.json", coco(drawn("val", 6), points=[2, 1, 0, 4, 3]))
    copy_images(drawn("val", 6), tmp_path)
    assert not DataSource(tmp_path).open("val").has_landmarks


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_label_writes_a_dataset_that_reads_back_upright(emface, photo, tmp_path, form):
    (tmp_path / "in/sub").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(photo)).save(tmp_path / "in/a.jpg", exif=exif)
    Image.fromarray(photo).save(tmp_path / "in/sub/a b.png")
    Image.fromarray(photo).save(tmp_path / "in/sub/a b.webp")
    assert emface("label", tmp_path / "in", "--out", tmp_path / "set", "--format", form)[0] == 0
    examples = [
        e for split in ("train", "val") for e in DataSource(tmp_path / "set").open(split).listed
    ]
    assert len(examples) == 3
    for example in examples:
        assert_same_faces(example.boxes, FACE, 0.75)
        assert Image.open(example.image()).size == (448, 320)
    marked = (
        tmp_path / "set" / {"coco": "annotations/instances_train.json", "yolo": "data.yaml"}[form]
    )
    assert "Model-labelled by emface_small" in marked.read_text()
    marked.write_text(corrected := marked.read_text() + "\n")
    assert emface("label", tmp_path / "in", "--out", tmp_path / "set", "--format", form)[0] == 1
    assert marked.read_text() == corrected


def test_the_how_to_works_twice_in_one_folder(emface, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/own-data.md").read_text().partition("\n## ")[0].replace("\\\n", "")
    commands = re.findall(r"^ *emface (.*)", page, re.M)
    short = "--config.train.steps=2", "--config.data.image_size=64", "--config.train.optimizer=sgd"
    for name, side in ("party", 60), ("office", 90):
        Path(name).mkdir()
        for index in range(6):
            Image.fromarray(crowd(photo, 1, 1 + index % 2, side)[0]).save(f"{name}/{index}.jpg")
        for command in commands:
            words = shlex.split(command.replace("party", name))
            assert emface(*words, *short * (words[0] == "train"))[0] == 0, command
    first, second = (load_model(f"{name}.safetensors") for name in ("party", "office"))
    assert len(commands) >= 3 and "non-commercial" in second.terms
    assert not np.array_equal(*(m.variables["params"]["head"]["box_bias"] for m in (first, second)))


def test_fine_tuning_raises_the_ap(emface, tmp_path):
    data, run = write_dataset(tmp_path / "data", "yolo"), tmp_path / "run"
    short = (
        "--config.train.steps=40",
        "--config.data.image_size=96",
        "--config.train.optimizer=adamw",
    )
    status, _, messages = emface(
        "train", "--config=finetune", "--data_dir", data, "--workdir", run, *short
    )
    assert status == 0 and "48 of 48 images" in messages and "pixels tall" in messages
    before = emface("evaluate", "--model=emface_small", "--data_dir", data)[1]
    after = emface("evaluate", "--model", run)[1]
    assert float(after.split()[1]) > float(before.split()[1]) + 2


@pytest.mark.parametrize(
    ("form", "file", "text", "words"),
    [
        ("yolo", "labels/val/val_000.txt", "0 40 40 20 20", "line 1: expected fractions"),
        ("cvat yolo, poses", "labels/val/val_000.txt", "1 .1 .1 .2 .1 .2 .2", "and 5 points"),
        ("yolo", "data.yaml", "names: [a", "not YAML"),
        ("yolo", "labels/val/val_000.txt", "3 .5 .5 .1 .1", "set data.category"),
        ("coco", "val.json", '{"images": [\n,', "line 2: not JSON"),
        ("coco", "val.json", '{"images": []}', "has no 'annotations'"),
        ("wider", "val.txt", "other.jpg\n0\n", "none of the images"),
    ],
)
def test_a_dataset_that_cannot_be_read_says_why(tmp_path, form, file, text, words):
    (write_dataset(tmp_path, form, {"train": 1, "val": 3}) / file).write_text(text)
    with pytest.raises(EmfaceError, match=words):
        DataSource(tmp_path).open("val")


def test_coco_labels_for_another_size_are_refused(tmp_path):
    path = write_dataset(tmp_path, "coco", {"val": 2}) / "val.json"
    coco = json.loads(path.read_text())
    for image, width in zip(coco["images"], (SIZE, 2 * SIZE), strict=True):
        image |= {"width": width, "height": SIZE}
    path.write_text(json.dumps(coco))
    right, wrong = DataSource(tmp_path).open("val").listed
    assert right.pixels().shape == (SIZE, SIZE, 3)
    with pytest.raises(EmfaceError, match="turned or resized after labelling"):
        wrong.pixels()


def test_tensorflow_datasets_gives_the_same_examples(tmp_path):
    root = write_dataset(tmp_path, "wider", {"val": 12})
    (root / "images/val/val_003.png").unlink()
    ours, theirs = DataSource(root, "tfds").open("val"), DataSource(root).open("val")
    assert (len(ours.listed), len(ours.present)) == (12, 11)
    assert_same_examples(ours.present, theirs.present)
