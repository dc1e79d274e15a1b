"""Detecting in many files, with reading and writing beside the network."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from emface_jax.data.images import NotAnImageError, load_image
from emface_jax.errors import EmfaceError
from emface_jax.faces import Faces
from emface_jax.inference.detector import Detector
from emface_jax.media.blinks import bridged
from emface_jax.media.inputs import Outputs, list_files
from emface_jax.media.photos import output_suffix, save_photo
from emface_jax.overlap import overlapped

Record = dict[str, Any]

_BLINK_SECONDS, _MOST_BLINK_FRAMES = 0.4, 24


class Painter(NamedTuple):
    """How outputs are made, and where they go."""

    out: Path
    paint: Callable[[np.ndarray, np.ndarray], np.ndarray]  # an image and boxes, to an image
    bridge_blinks: bool = False


def process(
    detector: Detector, paths: Sequence[Path], painter: Painter | None = None
) -> Generator[Record | EmfaceError, None, None]:
    """A record for each photo and each frame of video, and an error for each file that fails."""
    files = list_files(paths)
    job = _Job(detector, painter, painter and Outputs(paths, files, painter.out))
    loaded = tqdm(
        overlapped(_read, files), total=len(files), unit="file", disable=None, leave=False
    )
    for are_photos, group in itertools.groupby(
        loaded, lambda item: isinstance(item[1], np.ndarray)
    ):
        if are_photos:
            yield from job.photos(group)
            continue
        for file, error in group:
            try:
                if not isinstance(error, NotAnImageError):
                    raise error
                yield from job.video(file)
            except EmfaceError as failure:
                yield failure


def _read(file: Path) -> tuple[Path, np.ndarray | EmfaceError]:
    if file.exists() and not file.is_file():
        return file, EmfaceError(f"{file}: not a regular file")
    try:
        return file, load_image(file)
    except EmfaceError as error:
        return file, error


def _record(file: Path, faces: Faces, **more: float) -> Record:
    faces = faces.rounded()
    return {
        "path": str(file),
        **more,
        "boxes": faces.boxes.tolist(),
        "scores": faces.scores.tolist(),
    }


class _Job(NamedTuple):
    detector: Detector
    painter: Painter | None
    outputs: Outputs | None

    def photos(self, loaded: Iterable[tuple[Path, np.ndarray]]) -> Iterator[Record | EmfaceError]:
        painter, outputs, found = self.painter, self.outputs, self.detector.stream(loaded)
        if not painter or not outputs:
            return (_record(file, faces) for file, _, faces in found)

        def write(item: tuple[Path, Path, np.ndarray, Faces]) -> Record | EmfaceError:
            target, file, image, faces = item
            try:
                save_photo(painter.paint(image, faces.boxes), target)
            except EmfaceError as error:
                return error
            return _record(file, faces)

        named = ((outputs.claim(item[0], output_suffix(item[0])), *item) for item in found)
        return overlapped(write, named)

    def video(self, file: Path) -> Iterator[Record]:
        from emface_jax.media.video_in import open_video  # slow to import
        from emface_jax.media.video_out import write_video

        with ExitStack() as stack:
            reader, writer, reach = stack.enter_context(open_video(file)), None, 0
            if self.painter and self.outputs:
                writer = stack.enter_context(write_video(self.outputs.claim(file, ".mp4"), reader))
                if self.painter.bridge_blinks:
                    reach = min(max(2, round(_BLINK_SECONDS * reader.rate)), _MOST_BLINK_FRAMES)
            frames = reader.frames(writer.add_sound) if writer else reader.frames()
            found = ((item, item[2].boxes) for item in self.detector.stream(frames))
            total = reader.stream.frames or None
            shown = tqdm(
                bridged(found, reach), file.name, total, leave=False, unit="frame", disable=None
            )
            for index, ((moment, image, faces), boxes) in enumerate(shown):
                if writer and self.painter:
                    writer.add_frame(moment, self.painter.paint(image, boxes))
                seconds = round(float(moment.pts * reader.time_base), 6)
                yield _record(file, faces, frame=index, time=seconds)
