"""Making and reading the videos that tests use."""

from fractions import Fraction

import av
import numpy as np
from helpers import FACE

TIMES = [0, 40, 80, 150, 190, 230, 300, 340, 380, 420, 500, 540]  # milliseconds, unevenly spaced


def scene(photo, index):
    """A frame of the photo sliding left at half size, and the face's box in it."""
    shift = 3 * (index % 12)
    return photo[::2, ::2][:150, shift : shift + 180], FACE / 2 - [shift, 0, shift, 0]


def film(path, photo, times=TIMES, sound="aac", rotation=0, mirrored=False, codec="libx264"):
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        container.metadata["location"] = "+51.5-000.1/"
        video = container.add_stream(codec, 25)
        video.codec_context.width, video.codec_context.height = (
            (150, 180) if rotation % 180 else (180, 150)
        )
        video.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
        audio = container.add_stream(sound, 48000, layout="mono")
        tone = np.sin(np.arange(48 * times[-1]) * 2 * np.pi * 440 / 48000)[None] / 2
        samples = av.AudioFrame.from_ndarray(tone.astype(np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts = 48000, 0
        container.mux([*audio.encode(samples), *audio.encode(None)])
        for index, when in enumerate(times):
            shown = scene(photo, index)[0]
            stored = np.rot90(shown[:, ::-1] if mirrored else shown, -rotation // 90)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), "rgb24")
            frame.pts, frame.time_base = when, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path


def watch(path):
    """The frames' times and pixels, and the sound."""
    with av.open(str(path)) as container:
        frames = [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]
    with av.open(str(path)) as container:
        sound = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])[0]
    return *zip(*frames, strict=True), sound


def write_video(path, pictures, rate=25, codec="libx264", sound=None, options=None, **settings):
    """`sound` is a codec, a rate and a layout. Each second of it has a tone of its own."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate, options or {})
        video.codec_context.height, video.codec_context.width = pictures[0].shape[:2]
        for name, value in settings.items():
            setattr(video.codec_context, name, value)
        audio = sound and container.add_stream(sound[0], sound[1], layout=sound[2])
        for number, picture in enumerate(pictures):
            container.mux(
                video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24"))
            )
            if audio:
                when = np.arange(number * sound[1] // rate, (number + 1) * sound[1] // rate)
                tone = np.sin(when * 2 * np.pi * 400 * (1 + number // rate) / sound[1]) / 2
                samples = av.AudioFrame.from_ndarray(
                    np.float32([tone] * audio.codec_context.channels), "fltp", sound[2]
                )
                samples.sample_rate, samples.pts = sound[1], int(when[0])
                container.mux(audio.encode(samples))
        container.mux([*video.encode(None), *(audio.encode(None) if audio else [])])
    return path


def remux(source, target, change):
    """Copy a file, with `change(packet, its number in its stream)` applied to each packet."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        streams, counts = [new.add_stream_from_template(x) for x in old.streams], [0] * 9
        for packet in old.demux():
            if packet.size:
                change(packet, counts[packet.stream_index])
                counts[packet.stream_index] += 1
                packet.stream = streams[packet.stream_index]
                new.mux(packet)
    return target


def hidden(emface, source, *flags):
    out = source.parent / "out"
    status, _, messages = emface("anonymize", source, "--method=fill", "--out", out, *flags)
    assert status == 0, messages
    return out / f"{source.stem}.mp4"


def face_is_black(pixels, box=FACE / 2):
    left, top, right, bottom = (box + np.array([3, 3, -3, -3])).round().astype(int)
    return pixels[top:bottom, left:right].max() < 32
