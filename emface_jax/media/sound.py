"""A video's sound on its way into an MP4: copied where that is safe, and otherwise made AAC."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from emface_jax.media.video_in import Timeline, open_video

_RATE = 48000
_LEAST_MP3_RATE = 16000  # MP4 holds no slower MP3
_PRIMING_SECONDS = 0.07  # an encoder's own lead-in, which an edit list hides
_SLACK_SECONDS = 0.05  # a longer gap is filled with silence
_LONGEST_SILENCE = 3600  # seconds; a longer gap is a damaged timestamp


def copyable_streams(path: Path) -> set[int]:
    """The streams that browsers play, whose clock is sound and of which nothing is trimmed away.

    A copy would carry trimmed sound along, for anyone who ignores the edit list.
    """
    with open_video(path) as reader:
        container = reader.container
        if not {"mov", "matroska"} & set(container.format.name.split(",")):
            return set()  # in broadcast streams, the clock and the channels may change at any point
        streams = [s for s in container.streams.audio if _plays_in_browsers(s)]
        copyable = {stream.index for stream in streams}
        last: dict[int, int] = {}
        for packet in container.demux(tuple(streams)) if streams else ():
            if not packet.size:
                continue
            index, time = packet.stream_index, (packet.dts or 0) * (packet.time_base or 0)
            trimmed = time < -_PRIMING_SECONDS or (packet.is_discard and time > _PRIMING_SECONDS)
            if trimmed or packet.dts is None or packet.dts <= last.get(index, packet.dts - 1):
                copyable.discard(index)
            last[index] = packet.dts or 0
        return copyable


def _plays_in_browsers(stream: av.AudioStream) -> bool:
    name = stream.codec_context and stream.codec_context.codec.canonical_name
    return name == "aac" or (name == "mp3" and stream.codec_context.sample_rate >= _LEAST_MP3_RATE)


class CopiedSound:
    damaged = 0

    def __init__(self, output: av.container.OutputContainer, source: av.AudioStream) -> None:
        self._output, self._stream = output, output.add_stream_from_template(source)
        self._start = Fraction(max(source.container.start_time or 0, 0), av.time_base)  # type: ignore[attr-defined]

    def add(self, packet: av.Packet) -> None:
        if packet.dts is not None and packet.time_base:
            packet.pts = packet.dts = packet.dts - round(self._start / packet.time_base)
            packet.stream = self._stream
            self._output.mux(packet)

    def finish(self) -> None:
        """A copy holds nothing back."""


class EncodedSound:
    """Takes any rate and channels, also where they change on the way."""

    def __init__(self, output: av.container.OutputContainer, source: av.AudioStream) -> None:
        self._layout = {1: "mono", 6: "5.1"}.get(source.codec_context.channels, "stereo")
        self._output, self._stream = output, output.add_stream("aac", _RATE, layout=self._layout)
        self._timeline = Timeline(source.container)  # type: ignore[arg-type]
        self._resampler: Any = None
        self._form: object = None
        self._samples = self.damaged = 0

    def add(self, packet: av.Packet) -> None:
        if not packet.size and packet.pts is not None:
            return
        try:
            frames: list[Any] = packet.decode()
        except av.FFmpegError:
            self.damaged += 1
            return
        for frame in frames:
            end = self._timeline.end
            stored = (
                None if frame.pts is None or not frame.time_base else frame.pts * frame.time_base
            )
            time = self._timeline.place(stored, Fraction(frame.samples, frame.rate), _SLACK_SECONDS)
            if time - end < _LONGEST_SILENCE:
                self._add_silence(round((time - end) * _RATE))
            form = frame.format.name, frame.layout.name, frame.rate
            if form != self._form:
                self._drain()
                self._resampler, self._form = av.AudioResampler("fltp", self._layout, _RATE), form
            frame.pts = None
            self._encode(self._resampler.resample(frame))

    def finish(self) -> None:
        self._drain()
        self._output.mux(self._stream.encode(None))

    def _drain(self) -> None:
        if self._resampler:
            self._encode(self._resampler.resample(None))

    def _add_silence(self, samples: int) -> None:
        for start in range(0, samples, _RATE):
            zeros = np.zeros(
                (self._stream.codec_context.channels, min(_RATE, samples - start)), np.float32
            )
            frame = av.AudioFrame.from_ndarray(zeros, "fltp", self._layout)
            frame.sample_rate = _RATE
            self._encode([frame])

    def _encode(self, frames: list[av.AudioFrame]) -> None:
        for frame in frames:
            frame.pts, frame.time_base = self._samples, Fraction(1, _RATE)
            self._samples += frame.samples
            self._output.mux(self._stream.encode(frame))
