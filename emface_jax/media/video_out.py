"""Writing a video that plays in a browser: H.264 in MP4, with its source's timing and sound."""

import functools
from fractions import Fraction

import av
import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.media.clips import Encoding, Painter
from emface_jax.media.paint import Colour, Layer
from emface_jax.media.sound import CopiedSound, EncodedSound, copyable_streams
from emface_jax.media.video_in import Shown, VideoReader

_RGB, _BT709, _LIMITED_RANGE = 0, 1, 1  # FFmpeg's numbers for them
_TO_YUV = np.array([[47, 157, 16], [-26, -86, 112], [112, -102, -10]]) / 256  # BT.709, limited
_FINEST_TIME_BASE = Fraction(1, 90000)


class VideoWriter:
    """Takes none of the source's metadata, subtitles or cover picture.

    Frames are painted in YUV and keep their colour tags, so a player shows the same colours.
    """

    def __init__(
        self, output: av.container.OutputContainer, source: VideoReader, encoding: Encoding
    ) -> None:
        self._output, self._source = output, source
        options = {"crf": str(encoding.crf), "preset": "veryfast"}
        self._video = output.add_stream("libx264", source.rate, options)
        self._time_base = max(source.time_base, _FINEST_TIME_BASE)
        self._durations: dict[int | None, int] = {}
        self._count, self._last_pts = 0, -1
        self._early_sound: list[av.Packet] = []  # held until a frame has set the size
        streams = [] if encoding.mute else list(source.container.streams.audio)
        copyable = copyable_streams(source.path) if streams else set()
        self._sound = {
            stream.index: (CopiedSound if stream.index in copyable else EncodedSound)(
                output, stream
            )
            for stream in streams
            if stream.codec_context  # a phone's spatial track has none, and a plain one beside it
        }
        if streams and not self._sound:
            raise EmfaceError(f"{source.path}: its sound cannot be decoded; --mute leaves it out")

    @property
    def damaged(self) -> int:
        """How many packets of sound could not be decoded."""
        return sum(sound.damaged for sound in self._sound.values())

    def add_sound(self, packet: av.Packet) -> None:
        if not self._count:
            self._early_sound.append(packet)
        elif sound := self._sound.get(packet.stream_index):
            sound.add(packet)

    def add_frame(self, shown: Shown, paint: Painter) -> None:
        frame = shown.frame
        from_rgb = frame.format.is_rgb or frame.format.has_palette or frame.colorspace == _RGB
        yuv = frame.reformat(
            format="yuv420p",
            dst_colorspace=_BT709 if from_rgb else None,
            dst_color_range=_LIMITED_RANGE if from_rgb or frame.color_range else None,
        )
        packed, layers = _upright_planes(shown._replace(frame=yuv))
        paint(self._count, float(shown.time), layers)
        painted = av.VideoFrame.from_numpy_buffer(packed, "yuv420p")
        if not self._count:
            self._begin(shown, painted, _BT709 if from_rgb else frame.colorspace)
        self._count += 1
        while self._early_sound:
            self.add_sound(self._early_sound.pop(0))
        painted = painted.reformat(
            self._video.codec_context.width, self._video.codec_context.height
        )
        painted.pts = self._last_pts = max(round(shown.time / self._time_base), self._last_pts + 1)
        painted.time_base = self._time_base
        self._durations[painted.pts] = max(1, round(shown.duration / self._time_base))
        self._encode(painted)

    def finish(self) -> None:
        self._encode(None)
        for sound in self._sound.values():
            sound.finish()

    def _begin(self, shown: Shown, frame: av.VideoFrame, colorspace: int) -> None:
        theirs, ours = self._source.stream.codec_context, self._video.codec_context
        ours.width, ours.height, ours.pix_fmt = frame.width, frame.height, "yuv420p"
        ours.time_base = self._video.time_base = self._time_base
        aspect = self._source.stream.sample_aspect_ratio or Fraction(1)
        ours.sample_aspect_ratio = 1 / aspect if shown.turn[0] else aspect
        ours.colorspace, ours.color_range = colorspace, _LIMITED_RANGE
        ours.color_primaries, ours.color_trc = theirs.color_primaries, theirs.color_trc
        ours.thread_type = "FRAME"

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._output.mux(packet)


def _upright_planes(shown: Shown) -> tuple[np.ndarray, list[Layer]]:
    """A copy of a 4:2:0 frame, with the even sides that browsers need, and its planes as views."""
    planes = [
        shown.upright(np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width])  # type: ignore[call-overload]
        for plane in shown.frame.planes
    ]
    rows, columns = planes[1].shape
    packed = np.empty((3 * rows, 2 * columns), np.uint8)
    targets = [packed[: 2 * rows], *packed[2 * rows :].reshape(2, rows, columns)]
    layers = []
    for index, (plane, target) in enumerate(zip(planes, targets, strict=True)):
        height, width = plane.shape
        target[:height, :width] = plane
        target[height:], target[:, width:] = target[height - 1], target[:, width - 1 : width]
        layers.append(Layer(target, 0.5 if index else 1, functools.partial(_plane_value, index)))
    return packed, layers


def _plane_value(plane: int, colour: Colour) -> tuple[int]:
    return (round(_TO_YUV[plane] @ colour) + (128 if plane else 16),)
