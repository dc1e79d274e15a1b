"""YOLO labels: a text file for each image, with boxes as fractions of its size."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from emface_jax.boxes import centres, from_centres, sides
from emface_jax.data.classes import class_key, face_class
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.image_folder import FileIndex, with_file
from emface_jax.data.images import IMAGE_SUFFIXES, upright_size
from emface_jax.data.text import LARGEST_FRACTION, clean_name, parse_rows, read_lines
from emface_jax.errors import EmfaceError
from emface_jax.faces import LANDMARKS, Labels

_FORM = "class x_centre y_centre w h"

log = logging.getLogger(__name__)


class Description(NamedTuple):
    """What `data.yaml`, or a file of names, says about the labels."""

    names: Mapping[str, str]
    points: tuple[int, int] | None = None  # how many follow a box, and the values of each


class _Row(NamedTuple):
    where: str
    kind: str
    values: np.ndarray


def read_yolo(
    root: Path, sources: Sequence[Path], description: Description, category: str
) -> Dataset:
    """Read the images in some folders or lists. An image with no label file has no faces."""
    files, skipped = FileIndex(root), Counter[str]()
    images = {
        k: v for source in sources for k, v in _images(source, files, skipped, len(sources)).items()
    }
    found, label_files = [], set()
    for name, path in images.items():
        label = _label_file(path, root, files)
        label_files.add(label)
        rows = _read_rows(label) if label else []
        try:
            found.append((name, path, rows, upright_size(path)))
        except EmfaceError as error:
            log.warning("%s", error)
            skipped["unreadable images"] += 1
    every_row = [row for _, _, rows, _ in found for row in rows]
    origin = _labels_beside(sources[0]) if sources[0].is_dir() else sources[0]
    face = face_class({row.kind for row in every_row}, description.names, category, origin)
    points = description.points or _guessed_points([r for r in every_row if r.kind == face])
    examples = []
    for name, path, rows, (height, width) in found:
        table = np.reshape(
            [_face(row, points) for row in rows if row.kind == face], (-1, 2 + LANDMARKS, 2)
        )
        skipped["boxes of other classes"] += len(rows) - len(table)
        # Rounding undoes the error of fractions written with six decimals.
        table = (table * (width, height)).round(2).astype(np.float32)
        examples.append(
            with_file(Example(name, Labels.of(table[:, :2]).replace(landmarks=table[:, 2:])), path)
        )
    if origin.is_dir():
        texts = {
            p
            for p in FileIndex(origin).exact.values()
            if p.suffix == ".txt" and p.stem != "classes"
        }
        skipped["label files with no image"] = len(texts - label_files)
    return Dataset(str(origin), examples, skipped)


def is_image_list(path: Path) -> bool:
    """Whether a text file is Darknet's list of images, in which every line is one's path."""
    lines = read_lines(path)
    return bool(lines) and all(PurePosixPath(x).suffix.lower() in IMAGE_SUFFIXES for _, x in lines)


def locate(name: str, bases: Sequence[Path]) -> Path | None:
    """A path that was written on another machine: leading folders are dropped until it exists."""
    parts = PurePosixPath(clean_name(name)).parts
    tails = (Path(*parts[start:]) for start in range(max(len(parts), 1)))
    return next(
        (base / tail for tail in tails for base in bases if os.path.exists(base / tail)), None
    )


def _images(source: Path, files: FileIndex, skipped: Counter[str], sources: int) -> dict[str, Path]:
    """A folder's or a list's images, by their names."""
    if source.is_dir():
        paths = [p for p in FileIndex(source).exact.values() if p.suffix.lower() in IMAGE_SUFFIXES]
        base = source
    else:
        names = [clean_name(text) for _, text in read_lines(source)]
        paths = list(filter(None, (locate(x, [source.parent]) or files.find(x) for x in names)))
        skipped["images not found"] += len(names) - len(paths)
        base = Path(os.path.commonpath([p.absolute().parent for p in paths] or [source.parent]))
    prefix = f"{source.parent.name}/{source.name}/" if sources > 1 else ""
    return {prefix + Path(os.path.relpath(path, base)).as_posix(): path for path in paths}


def _labels_beside(path: Path) -> Path:
    """A path with its last folder called `images` replaced by `labels`, if there is such a one."""
    for parent in (path, *path.parents):
        if parent.name.lower() == "images" and parent.with_name("labels").is_dir():
            return parent.with_name("labels") / path.relative_to(parent)
    return path


def _label_file(image: Path, root: Path, files: FileIndex) -> Path | None:
    for place in _labels_beside(image), image:
        label = place.with_suffix(".txt")
        if (
            found := label
            if label.is_file()
            else files.find(Path(os.path.relpath(label, root)).as_posix())
        ):
            return found
    return None


def _read_rows(path: Path) -> list[_Row]:
    rows = []
    for line in read_lines(path):
        kind, *values = parse_rows(path, [line], _FORM, len(line[1].split()))[0].tolist()
        rows.append(_Row(f"{path}, line {line[0]}", class_key(kind), np.array(values)))
    return rows


def _guessed_points(rows: Sequence[_Row]) -> tuple[int, int] | None:
    """With no `kpt_shape`, rows are poses if all are as long as a box with five points."""
    lengths = {len(row.values) - 4 for row in rows} - {0, 1}
    for depth in 2, 3:
        if lengths and lengths <= {LANDMARKS * depth, LANDMARKS * depth + 1}:
            return LANDMARKS, depth
    (length,) = lengths if len(lengths) == 1 else (1,)
    flagged = length % 3 == 0 and all(np.isin(row.values[6::3], (0, 1, 2)).all() for row in rows)
    return (length // 3, 3) if flagged else None


def _face(row: _Row, points: tuple[int, int] | None) -> np.ndarray:
    """A box's two corners and five landmarks, as fractions. A last, odd value is a confidence."""
    values, marks = row.values, np.full((LANDMARKS, 2), np.nan)
    if len(values) > 5 and not points:  # an outline
        outline = values[: len(values) // 2 * 2].reshape(-1, 2)
        box = np.concatenate([outline.min(axis=0), outline.max(axis=0)])
    else:
        box = from_centres(values[:2], values[2:4])
    if len(values) > 5 and points:
        count, depth = points
        if len(values) - 4 - count * depth not in (0, 1):
            raise EmfaceError(
                f"{row.where}: expected `{_FORM}` and {count} points of {depth} values"
            )
        if count == LANDMARKS:
            given = values[4 : 4 + count * depth].reshape(count, depth)
            labelled = (given[:, :2] > 0).any(axis=1) & (given[:, 2:] > 0).all(axis=1)
            marks[labelled] = given[labelled, :2]
    face = np.vstack([box.reshape(2, 2), marks])
    if np.nanmax(np.abs(face)) > 1.5 * LARGEST_FRACTION:
        raise EmfaceError(f"{row.where}: expected fractions of the image, not pixels")
    return face


def format_yolo(example: Example) -> str:
    """The label file of an example that states its size, with faces as class 0."""
    assert example.size is not None
    rows = np.hstack([centres(example.boxes), sides(example.boxes)]) / np.tile(example.size, 2)
    return "".join("0 {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)
