"""YOLO labels: a text file for each image, with boxes as fractions of its size."""

import logging
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np

from emface_jax.boxes import from_centres
from emface_jax.data.coco import face_class
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.image_folder import FileIndex, with_file
from emface_jax.data.images import IMAGE_SUFFIXES, upright_size
from emface_jax.data.text import parse_rows, read_lines
from emface_jax.errors import EmfaceError
from emface_jax.faces import Labels

_FORM = "class x_centre y_centre w h"
_LARGEST_FRACTION = 2  # a box may reach past the image, but beyond this the values are pixels

log = logging.getLogger(__name__)


def read_yolo(images: Path, labels: Path, category: str) -> Dataset:
    """Read a split. As in YOLO, an image with no label file has no faces."""
    label_files = FileIndex(labels)
    unused = {p for p in label_files.exact.values() if p.suffix == ".txt" and p.stem != "classes"}
    skipped: Counter[str] = Counter()
    found = []
    for name, path in FileIndex(images).exact.items():
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            continue
        label = label_files.find(str(PurePosixPath(name).with_suffix(".txt")))
        unused -= {label}
        rows = _read_rows(label) if label else np.zeros((0, 5))
        try:
            found.append((name, path, rows, upright_size(path)))
        except EmfaceError as error:
            log.warning("%s", error)
            skipped["unreadable images"] += 1
    used = {f"{kind:g}": "" for _, _, rows, _ in found for kind in rows[:, 0]}
    face = float(face_class(used, category, labels) or 0)
    examples = []
    for name, path, rows, (height, width) in found:
        faces = rows[rows[:, 0] == face, 1:] * [width, height, width, height]
        skipped["boxes of other classes"] += len(rows) - len(faces)
        # Rounding undoes the error of fractions written with six decimals.
        boxes = from_centres(faces[:, :2], faces[:, 2:]).round(2).astype(np.float32)
        examples.append(with_file(Example(name, Labels.of(boxes)), path))
    skipped["label files with no image"] = len(unused)
    return Dataset(str(labels), examples, skipped)


def _read_rows(path: Path) -> np.ndarray:
    lines = read_lines(path)
    rows = parse_rows(path, lines, _FORM)
    for (number, text), row in zip(lines, rows, strict=True):
        if len(text.split()) != len(row):
            raise EmfaceError(f"{path}, line {number}: expected only `{_FORM}`, with no points")
        if np.abs(row[1:]).max() > _LARGEST_FRACTION:
            raise EmfaceError(f"{path}, line {number}: expected fractions of the image, not pixels")
    return rows
