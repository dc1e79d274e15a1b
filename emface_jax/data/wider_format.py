"""WIDER FACE's text form: records of a name, a count and that many rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from emface_jax.boxes import from_xywh, to_xywh
from emface_jax.data.examples import Example
from emface_jax.data.text import Line, clean_name, numbers, parse_rows, read_lines, require_pixels
from emface_jax.errors import EmfaceError
from emface_jax.faces import Labels

_INVALID_COLUMN = 7
_CONDITION_COLUMNS = [4, 6, 8, 9]  # blur, light, occlusion and pose


def counted_rows(path: Path, count: Line, rows: list[Line]) -> list[Line]:
    """Check a record's rows against its count. A count of 0 may have a row of zeros."""
    number, text = count
    values = numbers(text) or []
    if len(values) != 1 or not values[0].is_integer():
        raise EmfaceError(f"{path}, line {number}: expected a count of boxes, not {text[:80]!r}")
    if values == [0] and len(rows) == 1 and not any(numbers(rows[0][1]) or [1]):
        return []
    if values[0] != len(rows):
        raise EmfaceError(
            f"{path}, line {number}: the count is {text}, but {len(rows)} rows follow"
        )
    return rows


def _is_row(text: str) -> bool:
    """Whether a line is meant as numbers. A name may start with one too: `1 of 3.jpg`."""
    words = text.split()
    has_suffix = "." in words[-1] and words[-1].rpartition(".")[2][:1].isalpha()
    return not has_suffix and words[0][0] in "+-.0123456789" and "/" not in text


def _records(path: Path) -> Iterator[tuple[Line, list[Line]]]:
    lines = read_lines(path)
    start = 0
    while start < len(lines):
        number, name = lines[start]
        if _is_row(name):
            raise EmfaceError(f"{path}, line {number}: expected an image's name, not {name[:80]!r}")
        if start + 1 == len(lines):
            raise EmfaceError(f"{path}, line {number}: no count follows {name[:80]!r}")
        end = start + 2
        while end < len(lines) and _is_row(lines[end][1]):
            end += 1
        yield lines[start], counted_rows(path, lines[start + 1], lines[start + 2 : end])
        start = end


def read_annotations(path: Path, *, flags: bool = True) -> list[Example]:
    """Read an annotation file. Without `flags`, only the four columns of the box count."""
    examples: dict[str, Example] = {}
    for (number, text), lines in _records(path):
        name = clean_name(text)
        if name in examples:
            raise EmfaceError(f"{path}, line {number}: {name} is listed twice")
        rows = parse_rows(path, lines, "x y w h", _CONDITION_COLUMNS[-1] + 1)
        ignore = (rows[:, _INVALID_COLUMN] != 0) & flags
        conditions = rows[:, _CONDITION_COLUMNS].astype(int) if flags else None
        labels = Labels(from_xywh(rows).astype(np.float32), ignore, conditions=conditions)
        examples[name] = Example(name, labels)
    require_pixels(path, [example.boxes for example in examples.values()])
    return list(examples.values())


def read_file_list(path: Path) -> list[Example]:
    """Read a list of names with no labels, as the test split has."""
    return [Example(clean_name(text), Labels.of()) for _, text in read_lines(path)]


def format_annotations(examples: Iterable[Example]) -> str:
    """The text that `read_annotations` reads."""
    lines = []
    for example in examples:
        lines += [example.name, str(len(example.boxes))]
        for (x, y, w, h), ignore in zip(to_xywh(example.boxes), example.labels.ignore, strict=True):
            lines.append(f"{x:g} {y:g} {w:g} {h:g} 0 0 0 {int(ignore)} 0 0")
    return "\n".join(lines) + "\n"
