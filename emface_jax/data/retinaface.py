"""RetinaFace's `label.txt`: a line `# path` for each image, then a row for each face.

A row is `x y w h`, and then five times `x y flag`. A negative flag means that a point has no label.
"""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from emface_jax.boxes import from_xywh, to_xywh
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.image_folder import caseless
from emface_jax.data.text import Line, clean_name, parse_rows, read_lines, require_pixels
from emface_jax.errors import EmfaceError
from emface_jax.faces import LANDMARKS, Labels

_COLUMNS = 4 + 3 * LANDMARKS
_SAME_BOX_PIXELS = 1.5


def label_file(root: Path, split: str) -> Path:
    return root / "retinaface_gt" / split / "label.txt"


def read_labels(path: Path) -> list[Example]:
    records: dict[str, list[Line]] = {}
    rows = None
    for number, text in read_lines(path):
        if text.startswith("#"):
            name = clean_name(text[1:].strip())
            if name in records:
                raise EmfaceError(f"{path}, line {number}: {name} is listed twice")
            rows = records[name] = []
        elif rows is None:
            raise EmfaceError(f"{path}, line {number}: expected `# path`, not {text[:80]!r}")
        elif 5 < len(text.split()) < _COLUMNS:
            raise EmfaceError(
                f"{path}, line {number}: expected five times `x y flag` after the box"
            )
        else:
            rows.append((number, text))
    examples = [Example(name, _labels(path, lines)) for name, lines in records.items()]
    require_pixels(path, [example.boxes for example in examples])
    return examples


def _labels(path: Path, lines: list[Line]) -> Labels:
    rows = parse_rows(path, lines, "x y w h", _COLUMNS)
    points = rows[:, 4:].reshape(-1, LANDMARKS, 3)
    box_only = np.count_nonzero(points[:, 1:], axis=(1, 2))[:, None] == 0
    missing = (points[..., 2] < 0) | (points[..., :2] == -1).all(axis=-1) | box_only
    landmarks = np.where(missing[..., None], np.nan, points[..., :2]).astype(np.float32)
    return Labels.of(from_xywh(rows)).replace(landmarks=landmarks)


def add_landmarks(dataset: Dataset, path: Path) -> Dataset:
    """Give a dataset's faces the landmarks of the same boxes in a `label.txt`."""
    theirs = {caseless(example.name): example.labels for example in read_labels(path)}
    examples = []
    for example in dataset.listed:
        other, ours = theirs.get(caseless(example.name)), example.labels
        if other and example.image:
            assert other.landmarks is not None
            apart = np.abs(ours.boxes[:, None] - other.boxes).max(axis=-1)
            points = other.landmarks[apart.argmin(axis=1)]
            points[apart.min(axis=1) > _SAME_BOX_PIXELS] = np.nan
            example = dataclasses.replace(example, labels=ours.replace(landmarks=points))
        examples.append(example)
    return dataclasses.replace(dataset, listed=examples)


def format_labels(examples: Iterable[Example]) -> str:
    """The text that `read_labels` reads, for examples with landmarks."""
    lines = []
    for example in examples:
        assert example.labels.landmarks is not None
        lines.append(f"# {example.name}")
        for box, points in zip(to_xywh(example.boxes), example.labels.landmarks, strict=True):
            flagged = np.nan_to_num(np.column_stack([points, 0 * points[:, 0]]), nan=-1)
            lines.append(" ".join(f"{value:g}" for value in (*box, *flagged.ravel())))
    return "\n".join(lines) + "\n"
