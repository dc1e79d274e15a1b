"""A video file as a clip. This is the only way in to the modules that need PyAV."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from tqdm import tqdm

from emface_jax.media.clips import Encoding, Frame, Painter
from emface_jax.media.video_in import Shown, VideoReader, open_video
from emface_jax.media.video_out import VideoWriter

log = logging.getLogger(__name__)


class Video:
    suffix = ".mp4"

    def __init__(self, path: Path) -> None:
        self._path, self._reported = path, 0
        with open_video(path):  # refuses any other kind of file now
            pass

    def frames(self) -> Iterator[Frame]:
        converter = VideoReformatter()
        with open_video(self._path) as reader:
            for number, shown in enumerate(_with_progress(reader, reader.frames())):
                pixels = converter.reformat(shown.frame, format="rgb24").to_ndarray()
                yield Frame(number, float(shown.time), np.ascontiguousarray(shown.upright(pixels)))
            self._report(reader.damaged)

    def rewrite(self, target: Path, paint: Painter, encoding: Encoding) -> None:
        with (
            open_video(self._path) as reader,
            av.open(f"file:{target.absolute()}", "w", "mp4", {"movflags": "+faststart"}) as output,
        ):
            writer = VideoWriter(output, reader, encoding)
            for shown in _with_progress(reader, reader.frames(writer.add_sound)):
                writer.add_frame(shown, paint)
            writer.finish()
            self._report(reader.damaged + writer.damaged)

    def _report(self, damaged: int) -> None:
        if damaged > self._reported:
            log.warning("%s: left out %d damaged packet(s)", self._path, damaged - self._reported)
            self._reported = damaged


def _with_progress(reader: VideoReader, frames: Iterator[Shown]) -> Iterator[Shown]:
    total = reader.stream.frames or None
    yield from tqdm(frames, reader.path.name, total, leave=False, unit="frame", disable=None)
