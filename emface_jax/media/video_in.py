"""Reading a video, frame by frame and the way that a player shows it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from emface_jax.errors import EmfaceError, first_line

# Only plain files of these kinds: FFmpeg would also render text files and follow playlists.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg",
    "protocol_whitelist": "file",
}
_MAX_FRAME_PIXELS = 8192 * 8192
_MISSING_SECONDS = 0.5  # a video that ends this long before its header says is truncated
_USUAL_RATE = Fraction(25)


class Moment(NamedTuple):
    """When a frame is shown, in the stream's time base, and how it is stored."""

    pts: int
    duration: int
    transposed: bool


class VideoReader:
    def __init__(self, path: Path, container: av.container.InputContainer) -> None:
        self.path, self.container = path, container
        cover = av.stream.Disposition.attached_pic
        streams = [
            s for s in container.streams.video if s.codec_context and not s.disposition & cover
        ]
        if not streams:
            raise EmfaceError(f"{path}: it holds no video that can be decoded")
        self.stream = max(streams, key=_pixels)
        if _pixels(self.stream) > _MAX_FRAME_PIXELS:
            raise EmfaceError(f"{path}: its frames are larger than the limit of 8192x8192")
        self.stream.codec_context.thread_type = "AUTO"
        self.rate = self.stream.average_rate or self.stream.guessed_rate or _USUAL_RATE
        self.time_base = self.stream.time_base or 1 / self.rate

    def frames(
        self, on_sound: Callable[[av.Packet], None] = lambda _: None
    ) -> Iterator[tuple[Moment, np.ndarray]]:
        """Upright RGB frames. Sound goes to `on_sound` as it is met."""
        usual = max(1, round(1 / (self.rate * self.time_base)))
        last: Moment | None = None
        packets, end = 0, 0.0
        for packet in self.container.demux():
            if packet.pts is not None and packet.time_base:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if isinstance(packet.stream, av.AudioStream):
                on_sound(packet)
            if packet.stream is not self.stream:
                continue
            packets += bool(packet.size)
            for frame in self.stream.decode(packet):
                pts = frame.pts
                if pts is None or (last and pts <= last.pts):  # AVI stores no times to show at
                    pts = last.pts + last.duration if last else 0
                pixels, transposed = _upright(frame)
                last = Moment(pts, frame.duration or usual, transposed)
                yield last, pixels
        promised = (self.container.duration or 0) / av.time_base
        counted = "mov" in self.container.format.name and self.stream.frames
        short = packets < self.stream.frames and end < promised - 2 / self.rate
        if last is None or (short if counted else 0 < end < promised - _MISSING_SECONDS):
            raise EmfaceError(
                f"{self.path}: the video is truncated at {end:.1f} of {promised:.1f} s"
            )


def _pixels(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _upright(frame: av.VideoFrame) -> tuple[np.ndarray, bool]:
    """A frame's pixels, turned and mirrored by its display matrix, and whether its axes swapped."""
    pixels = frame.to_ndarray(format="rgb24")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    if transposed:  # a stored (x, y) is shown at (a x + c y, b x + d y)
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]), transposed


@contextmanager
def open_video(path: Path) -> Iterator[VideoReader]:
    """Open a video. FFmpeg's errors inside the block become ours."""
    try:
        container = av.open(f"file:{path.absolute()}", options=_OPTIONS)
    except av.FFmpegError as error:
        raise EmfaceError(f"{path}: not an image or a video that can be read") from error
    try:
        with container:
            yield VideoReader(path, container)
    except av.FFmpegError as error:
        raise EmfaceError(f"{path}: {first_line(error)}") from error
