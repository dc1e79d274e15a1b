"""Annotation and prediction files as people save them."""

import re

import numpy as np
import pytest
from helpers import random_boxes, write_predictions

from emface_jax import EmfaceError, Faces
from emface_jax.data import retinaface
from emface_jax.data.datasets import DataSource
from emface_jax.data.examples import Example
from emface_jax.data.wider_format import format_annotations, read_annotations
from emface_jax.evaluation.predictions import file_names, find_files, read_predictions
from emface_jax.faces import Labels

SAVED_AGAIN = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: re.sub(r"(?<=\d) (?=[-\d])", "\t", text),
    "spaces": lambda text: " " + text.replace("\n", "  \n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
    "decimals": lambda text: re.sub(r"(?m)(?<![^ \n])(-?\d+)(?= [-\d]|$)", r"\1.0", text),
    "backslashes": lambda text: text.replace("/", "\\"),
    "row of zeros": lambda text: text.replace("\n0\n", "\n0\n0 0 0 0 0 0 0 0 0 0\n"),
}


def random_examples(seed):
    rng = np.random.default_rng(seed)
    names = ["0--Parade/1_a.jpg", "2 of us.png", "été/ü.JPG", "007.jpg", "a/b/c.webp"]
    examples = []
    for name, count in zip(names, rng.permutation([0, 0, 1, 3, 20]), strict=True):
        boxes = (random_boxes(rng, count, largest=3) - 20).round()  # some outside, some of no size
        boxes[:, 2] -= rng.random(count) < 0.2
        examples.append(Example(name, Labels(boxes, rng.random(count) < 0.3)))
    return examples


@pytest.mark.parametrize("way", SAVED_AGAIN)
@pytest.mark.parametrize("seed", range(3))
def test_annotations_survive_being_saved_again(tmp_path, way, seed):
    examples = random_examples(seed)
    (tmp_path / "a.txt").write_bytes(SAVED_AGAIN[way](format_annotations(examples)).encode())
    for read, written in zip(read_annotations(tmp_path / "a.txt"), examples, strict=True):
        assert read.name == written.name
        np.testing.assert_array_equal(read.boxes, written.boxes)
        np.testing.assert_array_equal(read.labels.ignore, written.labels.ignore)


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_predictions_survive_being_saved_again(tmp_path, way):
    found = {
        e.name: Faces(e.boxes, np.linspace(0.9, 0.1, len(e.boxes))).rounded()
        for e in random_examples(0)
    }
    write_predictions(tmp_path, found, found)
    for path in tmp_path.rglob("*.txt"):
        path.write_bytes(SAVED_AGAIN[way](path.read_text()).encode())
    read, missing = read_predictions(find_files(tmp_path, found), list(found))
    assert not missing
    for name, faces in found.items():
        np.testing.assert_array_equal(read[name].boxes, faces.boxes)
        np.testing.assert_array_equal(read[name].scores, faces.scores)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.jpg\n2\n1 2 3 4\nb.jpg\n0\n", "line 2: the count is 2, but 1 rows"),
        ("a.jpg\n1\n1 2 3 4\n\n1 2 3 4\n", "line 2: the count is 1, but 2 rows"),
        ("a.jpg\n0\n1 2 3 4\n", "line 2: the count is 0"),
        ("a.jpg\n1 2 3 4\n", "line 2: expected a count"),
        ("a.jpg\n1\n\n1 2 3\n", "line 4: expected `x y w h`"),
        ("a.jpg\n1\n1 2 nan 4\n", "line 3: expected `x y w h`"),
        ("a.jpg\n1\n1,5 2,5 3 4\n", "line 3: expected `x y w h`"),
        ("a.jpg\n0\na.jpg\n0\n", "line 3: a.jpg is listed twice"),
        ("a.jpg\n", "line 1: no count follows"),
    ],
)
def test_a_malformed_annotation_is_named_with_its_line(tmp_path, text, words):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(EmfaceError, match=rf"a\.txt, {words}"):
        read_annotations(tmp_path / "a.txt")


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_landmarks_survive_being_saved_again(tmp_path, way):
    rng, examples = np.random.default_rng(0), []
    for example in random_examples(0):
        points = rng.integers(1, 99, (len(example.boxes), 5, 2)).astype(np.float32)
        points[rng.random(len(points)) < 0.3] = np.nan
        examples.append(Example(example.name, example.labels.replace(landmarks=points)))
    (tmp_path / "a.txt").write_bytes(SAVED_AGAIN[way](retinaface.format_labels(examples)).encode())
    for read, written in zip(retinaface.read_labels(tmp_path / "a.txt"), examples, strict=True):
        assert read.name == written.name
        np.testing.assert_array_equal(read.boxes, written.boxes)
        np.testing.assert_array_equal(read.labels.landmarks, written.labels.landmarks)


def test_fractions_are_not_taken_for_pixels(tmp_path):
    (tmp_path / "a.txt").write_text("a.jpg\n1\n0.1 0.2 0.3 0.3\n")
    with pytest.raises(EmfaceError, match="fractions"):
        read_annotations(tmp_path / "a.txt")


def test_retinafaces_landmarks_join_the_official_boxes(shared):
    labels = [example.labels for example in DataSource(shared / "wider").open("train").present]
    boxes, points = (
        np.concatenate([vars(x)[k] for x in labels if x]) for k in ("boxes", "landmarks")
    )
    labelled = np.isfinite(points).all(axis=(1, 2))
    noses, boxes = points[labelled, 2], boxes[labelled]
    assert labelled.mean() > 0.3
    assert ((noses >= boxes[:, :2] - 5) & (noses <= boxes[:, 2:] + 5)).all(axis=1).mean() > 0.99


def test_prediction_files_stay_apart_and_inside_their_folder():
    names = file_names(["e/a.jpg", "e/b.jpg", "e/b.png", "../../c.jpg", "/etc/d.jpg"])
    assert list(names.values()) == [
        "e/a.txt",
        "e/b.jpg.txt",
        "e/b.png.txt",
        "_/_/c.txt",
        "_/etc/d.txt",
    ]


def test_the_official_annotations(shared):
    examples = read_annotations(shared / "wider/wider_face_split/wider_face_train_bbx_gt.txt")
    counts = [len(example.boxes) for example in examples]
    assert (len(counts), sum(counts), max(counts)) == (12_880, 159_420, 1968)
