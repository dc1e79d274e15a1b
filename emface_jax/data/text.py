"""Text files of names and rows of numbers, as annotations and predictions are."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from emface_jax.boxes import to_xywh
from emface_jax.errors import EmfaceError

Line = tuple[int, str]  # its number from 1, and its text without the space around it

LARGEST_FRACTION = 2  # a box may reach past the image, but beyond this the values are pixels
_LARGEST = 1e15  # squares of larger values do not fit in float32


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise EmfaceError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[Line]:
    """The lines that are not blank."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [line for line in lines if line[1]]


def numbers(text: str) -> list[float] | None:
    """A line's values, or None if it holds anything but numbers."""
    try:
        return [float(word) for word in text.split()]
    except ValueError:
        return None


def parse_rows(path: Path, lines: Sequence[Line], form: str, columns: int = 0) -> np.ndarray:
    """Rows that start with the fields named in `form`, cut or zero-filled to `columns` values."""
    needed = len(form.split())
    columns = max(columns, needed)
    rows = []
    for number, text in lines:
        row = numbers(text)
        if row is None or len(row) < needed or not math.hypot(*row) < _LARGEST:
            raise EmfaceError(f"{path}, line {number}: expected `{form}`, not {text[:80]!r}")
        rows.append(row[:columns] + [0.0] * (columns - len(row)))
    return np.array(rows).reshape(-1, columns)


def are_fractions(tables: Sequence[np.ndarray]) -> bool:
    """Whether a whole dataset's rows of `x y w h` are fractions of the image, and not pixels."""
    rows = np.concatenate([np.zeros((0, 4)), *tables])
    between = (rows[:, 2:] > 0) & (rows[:, 2:] < 1)
    return bool(between.any() and np.abs(rows).max() <= LARGEST_FRACTION)


def require_pixels(origin: Path, boxes: Sequence[np.ndarray]) -> None:
    if are_fractions([to_xywh(each) for each in boxes]):
        raise EmfaceError(f"{origin}: the boxes are fractions of the image; this form needs pixels")


def clean_name(name: str) -> str:
    """An image's path with forward slashes."""
    return name.replace("\\", "/").removeprefix("./")
