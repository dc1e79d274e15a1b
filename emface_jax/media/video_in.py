"""Reading a video, frame by frame and the way that a player shows it."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import av.filter
import numpy as np

from emface_jax.errors import EmfaceError, first_line

# Only plain files of these kinds: FFmpeg would also render text files and follow playlists.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv",
    "protocol_whitelist": "file",
}
_MAX_FRAME_PIXELS = 8192 * 8192
_MISSING_SECONDS = 0.5  # a video that ends this long before its header says is truncated
_USUAL_RATE = Fraction(25)
_RESTART_SECONDS = 0.5  # a clock that goes back by more than this has started again
_JUMP_SECONDS = 10  # and so has a broadcast stream's that leaps ahead by this


class Timeline:
    """Makes a stream's times, which may be missing, repeated or restarted, run forwards."""

    def __init__(self, container: av.container.InputContainer) -> None:
        self._offset = -Fraction(max(container.start_time or 0, 0), av.time_base)
        self._may_jump = container.format.name in ("mpegts", "mpeg")
        self._last: Fraction | None = None
        self.end = Fraction(0)

    def place(self, stored: Fraction | None, duration: Fraction, slack: float = 0) -> Fraction:
        """When something is played. Within `slack` of the last thing's end, it follows directly."""
        time = self.end if stored is None else stored + self._offset
        if self._last is not None:
            if time < self._last - _RESTART_SECONDS or (
                self._may_jump and time > self.end + _JUMP_SECONDS
            ):
                self._offset += self.end - time
                time = self.end
            elif time <= self._last or (slack and time < self.end + slack):
                time = self.end
        self._last = time = max(time, Fraction(0))
        self.end = time + duration
        return time


class Shown(NamedTuple):
    """A decoded frame, and when it is shown, in seconds."""

    frame: av.VideoFrame
    time: Fraction
    duration: Fraction
    turn: tuple[bool, bool, bool]  # swap the axes; then reverse the rows, and the columns

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """A view of the frame's pixels, or of one plane, turned and mirrored as a player does."""
        swap, rows, columns = self.turn
        pixels = pixels.swapaxes(0, 1) if swap else pixels
        return pixels[:: -1 if rows else 1, :: -1 if columns else 1]


class VideoReader:
    def __init__(self, path: Path, container: av.container.InputContainer) -> None:
        self.path, self.container = path, container
        cover = av.stream.Disposition.attached_pic
        streams = [
            s for s in container.streams.video if s.codec_context and not s.disposition & cover
        ]
        if not streams:
            raise EmfaceError(f"{path}: it holds no video that can be decoded")
        self.stream = max(streams, key=lambda stream: (stream.frames != 1, _pixels(stream)))
        if _pixels(self.stream) > _MAX_FRAME_PIXELS:
            raise EmfaceError(f"{path}: its frames are larger than the limit of 8192x8192")
        self.stream.codec_context.thread_type = "AUTO"
        self.rate = self.stream.guessed_rate or self.stream.average_rate or _USUAL_RATE
        self.time_base = self.stream.time_base or 1 / self.rate
        self.damaged = 0  # packets

    def frames(self, on_sound: Callable[[av.Packet], None] = lambda _: None) -> Iterator[Shown]:
        """The frames, without interlacing. Sound goes to `on_sound` as it is met."""
        timeline, deinterlacer = Timeline(self.container), _Deinterlacer()
        for frame in self._decoded(on_sound):
            duration = frame.duration * self.time_base if frame.duration else 1 / self.rate
            time = timeline.place(
                None if frame.pts is None else frame.pts * self.time_base, duration
            )
            yield from deinterlacer.push(Shown(frame, time, duration, _turn(frame)))
        yield from deinterlacer.flush()

    def _decoded(self, on_sound: Callable[[av.Packet], None]) -> Iterator[av.VideoFrame]:
        packets, end, last = 0, 0.0, None
        repeats: deque[int] = deque()  # the times of Theora's "the same picture again"

        def repeated(until: float) -> Iterator[av.VideoFrame]:
            while last and repeats and repeats[0] < until:
                last.pts = repeats.popleft()
                yield last

        for packet in self.container.demux():
            if packet.pts is not None and packet.time_base:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if isinstance(packet.stream, av.AudioStream):
                on_sound(packet)
            if packet.stream is not self.stream:
                continue
            packets += bool(packet.size)
            if not packet.size and packet.pts is not None:
                repeats.append(packet.pts)
                continue
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self.damaged += 1
                continue
            for frame in frames:
                yield from repeated(frame.pts or 0)
                yield (last := frame)
        yield from repeated(math.inf)
        promised = (self.container.duration or 0) / av.time_base
        counted = "mov" in self.container.format.name and self.stream.frames
        short = packets < self.stream.frames and end < promised - 2 / self.rate
        if last is None or (short if counted else 0 < end < promised - _MISSING_SECONDS):
            raise EmfaceError(
                f"{self.path}: the video is truncated at {end:.1f} of {promised:.1f} s"
            )


class _Deinterlacer:
    """Rebuilds each interlaced frame from its first field, since combing hides a moving face."""

    def __init__(self) -> None:
        self._graph: av.filter.Graph | None = None
        self._form: object = None
        self._waiting: deque[Shown] = deque()  # the filter looks one frame ahead

    def push(self, shown: Shown) -> Iterator[Shown]:
        frame = shown.frame
        form = frame.interlaced_frame and (frame.width, frame.height, frame.format.name)
        if form != self._form:
            yield from self.flush()
        if not form:
            yield shown
            return
        if self._graph is None:
            self._graph, self._form = av.filter.Graph(), form
            source = self._graph.add_buffer(
                width=frame.width,
                height=frame.height,
                format=frame.format,
                time_base=frame.time_base,
            )
            steps = self._graph.add("yadif", "mode=send_frame"), self._graph.add("buffersink")
            self._graph.link_nodes(source, *steps).configure()
        self._graph.vpush(frame)
        self._waiting.append(shown)
        if len(self._waiting) > 1:
            yield self._pull(self._graph)

    def flush(self) -> Iterator[Shown]:
        graph, self._graph, self._form = self._graph, None, None
        if graph:
            graph.vpush(None)
            yield self._pull(graph)

    def _pull(self, graph: av.filter.Graph) -> Shown:
        shown, frame = self._waiting.popleft(), graph.vpull()
        frame.colorspace, frame.color_range = shown.frame.colorspace, shown.frame.color_range
        return shown._replace(frame=frame)


def _pixels(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _turn(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return (True, b < 0, c < 0) if abs(b) > abs(a) else (False, d < 0, a < 0)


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
