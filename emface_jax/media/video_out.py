"""Writing a video that plays in a browser: H.264 in MP4, with its source's timing and sound."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.media.video_in import Moment, VideoReader
from emface_jax.pixels import padded
from emface_jax.storage.files import atomic_path

_BROWSER_SOUND = ("aac", "mp3")
_BT709, _BT2020, _LIMITED_RANGE = 1, 9, 1  # FFmpeg's numbers for them
_ENCODER = {"crf": "20", "preset": "veryfast"}


class VideoWriter:
    """Takes none of the source's metadata, subtitles or cover picture."""

    def __init__(self, container: av.container.OutputContainer, source: VideoReader) -> None:
        self._container, self._source = container, source
        self._video = container.add_stream("libx264", source.rate, _ENCODER)
        self._durations: dict[int | None, int] = {}
        self._early_sound: list[av.Packet] | None = []  # held until a frame has set the size
        self._sound: dict[int, Any] = {}
        self._copied = set()
        for stream in source.container.streams.audio:
            if not stream.codec_context:
                continue  # a phone's spatial track, which has a plain one beside it
            if stream.codec_context.codec.canonical_name in _BROWSER_SOUND:
                self._sound[stream.index] = container.add_stream_from_template(stream)
                self._copied.add(stream.index)
            else:
                layout = {1: "mono", 6: "5.1"}.get(stream.codec_context.channels, "stereo")
                self._sound[stream.index] = container.add_stream("aac", 48000, layout=layout)
        if source.container.streams.audio and not self._sound:
            raise EmfaceError(f"{source.path}: its sound is in a format that cannot be decoded")

    def add_sound(self, packet: av.Packet) -> None:
        stream = self._sound.get(packet.stream_index)
        if self._early_sound is not None:
            self._early_sound.append(packet)
        elif stream and packet.stream_index not in self._copied:
            for frame in packet.decode():
                self._container.mux(stream.encode(frame))
        elif stream and packet.dts is not None:
            packet.stream = stream
            self._container.mux(packet)

    def add_frame(self, moment: Moment, pixels: np.ndarray) -> None:
        pixels = padded(pixels, 2, (0, 0, 0))  # browsers' 4:2:0 needs even sides
        if self._early_sound is not None:
            self._begin(moment, *pixels.shape[:2])
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            self._video.codec_context.width,
            self._video.codec_context.height,
            "yuv420p",
            dst_colorspace=self._video.codec_context.colorspace,
            dst_color_range=_LIMITED_RANGE,
        )
        frame.pts, frame.time_base = moment.pts, self._source.time_base
        self._durations[moment.pts] = moment.duration
        self._encode(frame)

    def finish(self) -> None:
        self._encode(None)
        for index in self._sound.keys() - self._copied:
            self._container.mux(self._sound[index].encode(None))

    def _begin(self, moment: Moment, height: int, width: int) -> None:
        theirs, ours = self._source.stream.codec_context, self._video.codec_context
        ours.width, ours.height, ours.pix_fmt = width, height, "yuv420p"
        ours.time_base = self._video.time_base = self._source.time_base
        aspect = self._source.stream.sample_aspect_ratio or Fraction(1)
        ours.sample_aspect_ratio = 1 / aspect if moment.transposed else aspect
        ours.colorspace = _BT2020 if theirs.colorspace == _BT2020 else _BT709
        ours.color_range = _LIMITED_RANGE
        ours.color_primaries, ours.color_trc = theirs.color_primaries, theirs.color_trc
        early, self._early_sound = self._early_sound or [], None
        for packet in early:
            self.add_sound(packet)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)


@contextmanager
def write_video(path: Path, source: VideoReader) -> Iterator[VideoWriter]:
    """A writer whose file appears only if the block succeeds."""
    with (
        atomic_path(path) as partial,
        av.open(f"file:{partial.absolute()}", "w", "mp4", {"movflags": "+faststart"}) as container,
    ):
        writer = VideoWriter(container, source)
        yield writer
        writer.finish()
