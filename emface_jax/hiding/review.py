"""The page on which a user checks what was covered, and finds the IDs for `--keep`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emface_jax import pages
from emface_jax.errors import EmfaceError
from emface_jax.hiding.record import FileRecord, Region
from emface_jax.hiding.search import levelled
from emface_jax.media.batch import MOVING
from emface_jax.media.clips import Frame
from emface_jax.media.footage import video_frames
from emface_jax.media.inputs import attempt
from emface_jax.media.photos import read_picture
from emface_jax.overlap import overlapped
from emface_jax.pages import Html, tag

REVIEW_PAGE = "review.html"


class _Shown(NamedTuple):
    faces: list[Html]
    doubtful: list[Html]
    whole: Html  # the photo, or the first frame


def review_page(
    files: Sequence[FileRecord], sources: Mapping[str, Path], errors: Sequence[EmfaceError]
) -> bytes:
    def show(file: FileRecord) -> _Shown:
        shown = attempt(sources[file.path], _figures, file, sources[file.path])
        return _Shown([tag("p", shown)], [], Html()) if isinstance(shown, EmfaceError) else shown

    pairs = list(zip(files, overlapped(show, files), strict=True))

    def by_file(part: str) -> list[Html]:
        groups = ((file.path, getattr(shown, part)) for file, shown in pairs)
        return [tag("div", tag("h3", name), pages.gallery(some)) for name, some in groups if some]

    bare = [pages.figure(shown.whole, file.path) for file, shown in pairs if file.hides_nothing]
    sections = {
        "Files that failed, and have no output": [tag("p", error) for error in errors],
        "Files in which nothing was hidden": bare and [pages.gallery(bare)],
        "Doubtful detections, left uncovered": by_file("doubtful"),
        "Faces": by_file("faces"),
    }
    body = [
        tag("p", "This page shows the faces. Do not publish it.", class_="note"),
        tag(
            "p",
            "To spare a face, run again with --keep=ID,ID. To cover a doubtful or missed one, "
            "edit a copy of the record in the output folder and run again with --boxes=FILE.",
        ),
    ]
    for title, content in sections.items():
        body += [tag("h2", title), *content] if content else []
    return pages.page("Review", *body)


def _frames(path: Path) -> Iterator[Frame]:
    try:
        yield Frame(0, 0, read_picture(path).on_white())
    except MOVING:
        yield from video_frames(path)


def _figures(file: FileRecord, path: Path) -> _Shown:
    """Each region is shown in its best frame, or else in its first."""
    waiting = sorted(file.regions, key=lambda r: (_shown_at(r), r.id), reverse=True)
    figures, whole = {}, Html()
    for frame in _frames(path):
        pixels: np.ndarray | None = None
        if not frame.number and file.hides_nothing:
            whole = pages.picture(_visible(frame.pixels))
        while waiting and _shown_at(waiting[-1]) <= frame.time + 1e-3:
            region, pixels = waiting.pop(), _visible(frame.pixels) if pixels is None else pixels
            image = pages.thumbnail(pixels, region.box_at(frame.time))
            figures[region] = pages.figure(image, tag("code", region.id), *_caption(region))
        if not waiting:
            break
    shown = _Shown([], [], whole)
    for region in file.regions:
        if region in figures:
            (shown.doubtful if region.doubtful and not region.covered else shown.faces).append(
                figures[region]
            )
    return shown


def _visible(pixels: np.ndarray) -> np.ndarray:
    brighter = levelled(pixels)
    return pixels if brighter is None else brighter


def _shown_at(region: Region) -> float:
    if region.rows is None or region.best_frame is None:
        return region.span[0]
    return float(region.rows[np.abs(region.rows[:, 0] - region.best_frame).argmin(), 1])


def _caption(region: Region) -> Iterator[object]:
    start, end = region.span
    lines: list[object] = [] if region.score is None else [f"score {region.score:.2f}"]
    if end < np.inf:
        lines.append(f"{start:.1f} to {end:.1f} s" if end > start else f"at {start:.1f} s")
    if region.continues:
        lines.append("follows the last")
    if region.in_doubt:
        lines.append("overlaps a face")
    if not region.covered and not region.doubtful:
        lines.append(tag("span", "left showing", class_="note"))
    for line in lines:
        yield from (tag("br"), line)
