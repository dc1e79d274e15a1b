"""The record of what a run covered, which a user may edit and give back."""

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from emface_jax.data.text import clean_name, read_text
from emface_jax.errors import EmfaceError, first_line
from emface_jax.storage.outputs import digest_of
from emface_jax.storage.versions import NEWEST, upgraded

_FLAGS = {"covered": True, "doubtful": False, "in_doubt": False, "continues": False}
_FIELDS = {"id", "score", "best_frame", "box", "from", "to", "frames", *_FLAGS}
_TIME_SLACK = 2e-4  # seconds; times are written with four decimals
_LARGEST = 1e7


def as_stored(boxes: np.ndarray) -> np.ndarray:
    """Boxes to a tenth of a pixel. Masks use these, so a record gives the same output again."""
    return boxes.astype(float).round(1)


@dataclass(frozen=True, eq=False)
class Region:
    """A face in a photo, or a track in a video."""

    id: str = ""
    box: np.ndarray | None = None  # in a photo; in a video, it is held from `start` to `end`
    start: float = 0
    end: float = math.inf
    rows: np.ndarray | None = None  # in place of `box`: frame, time, x1, y1, x2, y2
    score: float | None = None
    best_frame: int | None = None
    covered: bool = True
    doubtful: bool = False  # its score was too low to count as a face
    in_doubt: bool = False  # it overlaps another face, and may be either person
    continues: bool = False  # the same face as the region before it, as far as motion tells

    def named(self, content: str) -> Region:
        """Rounded as it is stored, with an ID that changes if the file or the detection does."""
        box = None if self.box is None else as_stored(self.box)
        rows = (
            None
            if self.rows is None
            else np.hstack([self.rows[:, :2].round(4), as_stored(self.rows[:, 2:])])
        )
        region = dataclasses.replace(
            self, box=box, rows=rows, score=self.score and round(self.score, 3)
        )
        return dataclasses.replace(region, id=digest_of([content, region.to_json()])[:8])

    def to_json(self) -> dict[str, Any]:
        fields = {
            "id": self.id,
            **{
                k: v
                for k, usual in _FLAGS.items()
                if (v := vars(self)[k]) != usual or k == "covered"
            },
            "score": self.score,
            "best_frame": self.best_frame,
            "box": None if self.box is None else self.box.tolist(),
            "from": self.start or None,
            "to": self.end if self.end < math.inf else None,
            "frames": None if self.rows is None else [[int(n), *x] for n, *x in self.rows.tolist()],
        }
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def span(self) -> tuple[float, float]:
        return (self.start, self.end) if self.rows is None else (self.rows[0, 1], self.rows[-1, 1])

    def box_at(self, time: float) -> np.ndarray:
        """Where it is at a time within its span. Between two rows, it moves steadily."""
        if self.rows is None:
            assert self.box is not None
            return self.box
        after = min(int(self.rows[:, 1].searchsorted(time)), len(self.rows) - 1)
        earlier, later = self.rows[max(after - 1, 0)], self.rows[after]
        share = (time - earlier[1]) / (later[1] - earlier[1]) if later[1] > earlier[1] else 0
        return earlier[2:] + min(share, 1) * (later[2:] - earlier[2:])


@dataclass(frozen=True)
class FileRecord:
    """What was found, and what was covered, in one file."""

    path: str  # relative to the inputs' common folder
    regions: list[Region]
    content: str = ""  # a digest of the file
    search: str = ""  # and one of the settings that found the regions

    @property
    def faces_hidden(self) -> int:
        return sum(region.covered and not region.continues for region in self.regions)

    @property
    def hides_nothing(self) -> bool:
        return not any(region.covered for region in self.regions)


class Schedule:
    """The covered boxes at each of a rising series of times."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self._waiting = sorted((r for r in regions if r.covered), key=lambda r: -r.span[0])
        self._showing: list[Region] = []

    def boxes_at(self, time: float) -> np.ndarray:
        while self._waiting and self._waiting[-1].span[0] <= time + _TIME_SLACK:
            self._showing.append(self._waiting.pop())
        self._showing = [region for region in self._showing if region.span[1] >= time - _TIME_SLACK]
        return np.reshape([region.box_at(time) for region in self._showing], (-1, 4))

    @property
    def unreached(self) -> list[Region]:
        return self._waiting


def format_record(files: Iterable[FileRecord]) -> str:
    """JSON with a line for each face, so that one is easy to find, change or delete."""
    parts = []
    for file in files:
        head = {"path": file.path, "content": file.content, "search": file.search}
        lines = ",".join(f"\n    {json.dumps(region.to_json())}" for region in file.regions)
        parts.append(f'\n  {json.dumps(head)[:-1]}, "faces": [{lines}\n  ]}}')
    return f'{{"format_version": {NEWEST["record"]}, "files": [{",".join(parts)}\n]}}\n'


def read_record(path: Path) -> dict[str, FileRecord]:
    """A record's files, by their paths. A file that is listed twice has the faces of both."""
    where = str(path)
    try:
        record = upgraded("record", json.loads(read_text(path)), path)
        heads, regions = {}, defaultdict(list)
        for file in record["files"]:
            name = clean_name(file["path"])
            heads[name] = str(file.get("content", "")), str(file.get("search", ""))
            for number, face in enumerate(file["faces"], 1):
                where = f"{path}, face {number} of {name}"
                regions[name].append(_region(face))
            where = str(path)
    except json.JSONDecodeError as error:
        raise EmfaceError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from error
    except KeyError as error:
        raise EmfaceError(f"{where}: it has no {error}") from error
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise EmfaceError(f"{where}: {first_line(error)}") from error
    return {name: FileRecord(name, regions[name], *head) for name, head in heads.items()}


def _region(face: Mapping[str, Any]) -> Region:
    if unknown := sorted(face.keys() - _FIELDS):
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(sorted(_FIELDS))}")
    flags = {name: face.get(name, usual) for name, usual in _FLAGS.items()}
    if not all(isinstance(value, bool) for value in flags.values()):
        raise ValueError(f"{', '.join(_FLAGS)} are true or false, without quotes")
    if "frames" in face and face.keys() & {"box", "from", "to"}:
        raise ValueError("give either `frames`, or a `box` with `from` and `to`")
    box, rows = None, None
    if "frames" in face:
        rows = _numbers(face["frames"], 2, 6, "`frames` as rows of frame, time, x1, y1, x2, y2")
        rows = rows[rows[:, 1].argsort(kind="stable")]
    else:
        box = _numbers(face["box"], 1, 4, "a `box` of x1, y1, x2, y2")
    times = face.get("from", 0), face.get("to", math.inf)
    if not all(isinstance(time, int | float) for time in times) or not 0 <= times[0] <= times[1]:
        raise ValueError("`from` and `to` are numbers of seconds, the smaller one first")
    score, frame = face.get("score"), face.get("best_frame")
    region = Region(
        str(face.get("id", "")),
        box,
        *times,
        rows,
        score and float(score),
        frame and int(frame),
        **flags,
    )
    return region if region.id else region.named("")


def _numbers(values: Any, axes: int, columns: int, form: str) -> np.ndarray:
    array = np.array(values, float)
    if array.ndim != axes or array.shape[-1] != columns or not (np.abs(array) < _LARGEST).all():
        raise ValueError(f"expected {form}")
    if (array[..., -2:] < array[..., -4:-2]).any():
        raise ValueError(
            f"expected {form}, with x2 and y2 the larger: they are not a width and height"
        )
    return array
