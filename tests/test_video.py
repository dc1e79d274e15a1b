import signal
import time
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import FACE, assert_same_faces, json_lines, start

from emface_jax import Detector, Faces
from emface_jax.boxes import iou
from emface_jax.media.blinks import bridged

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


@pytest.mark.parametrize(("rotation", "mirrored"), [(0, 0), (90, 0), (180, 0), (-90, 0), (90, 1)])
def test_detect_gives_a_line_for_each_upright_frame(emface, photo, tmp_path, rotation, mirrored):
    source = film(tmp_path / "clip.mp4", photo, TIMES[:4], rotation=rotation, mirrored=mirrored)
    status, out, _ = emface("detect", source)
    records = json_lines(out)
    assert status == 0 and [round(1000 * record["time"]) for record in records] == TIMES[:4]
    for record in records:
        assert_same_faces(record["boxes"], scene(photo, record["frame"])[1], 0.7)


def test_anonymize_keeps_frames_and_sound_and_covers_blinks(emface, photo, tmp_path, monkeypatch):
    source, stream = film(tmp_path / "clip.MOV", photo, rotation=90), Detector.stream

    def blinking(self, items):
        for index, (tag, image, faces) in enumerate(stream(self, items)):
            yield tag, image, Faces.empty() if index in (0, 4, 5, 6, 7, 11) else faces

    monkeypatch.setattr(Detector, "stream", blinking)
    assert emface("anonymize", source, "--method=fill", "--out", tmp_path / "out")[0] == 0
    result = tmp_path / "out/clip.mp4"
    times, frames, sound = watch(result)
    assert [round(1000 * when) for when in times] == TIMES
    np.testing.assert_array_equal(sound, watch(source)[2])
    for index, frame in enumerate(frames):
        shown, box = scene(photo, index)
        left, top, right, bottom = box.round().astype(int)
        assert frame[top:bottom, left:right].max() < 16
        assert np.abs(frame[125:].astype(int) - shown[125:]).mean() < 10
    with av.open(str(result)) as ours, av.open(str(source)) as theirs:
        codec = ours.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert ours.duration == pytest.approx(theirs.duration, abs=2000)
    data = result.read_bytes()
    assert (
        data.index(b"moov") < data.index(b"mdat") and b"loci" not in data and b"+51.5" not in data
    )


@pytest.mark.parametrize(
    ("name", "codec", "sound"), [("a.webm", "libvpx", "libopus"), ("a.mkv", "mpeg4", "pcm_s16le")]
)
def test_other_formats_become_h264_and_aac(emface, photo, tmp_path, name, codec, sound):
    source = film(tmp_path / name, photo, sound=sound, codec=codec)
    assert emface("anonymize", source, "--out", tmp_path / "out")[0] == 0
    times, _, sound = watch(tmp_path / "out/a.mp4")
    np.testing.assert_allclose(times, watch(source)[0], atol=0.002)
    assert len(sound) == pytest.approx(48 * TIMES[-1], abs=2048)
    assert np.abs(np.fft.rfft(sound, 48000)).argmax() == 440


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_truncated_video_is_named_and_leaves_nothing(emface, photo, tmp_path, name):
    source = film(tmp_path / name, photo, range(0, 3000, 100))
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    status, _, messages = emface("anonymize", source, "--out", tmp_path / "out")
    assert status == 1 and f"error: {source}" in messages
    assert not list((tmp_path / "out").iterdir())


def test_a_stopped_run_leaves_nothing(photo, tmp_path):
    source = film(tmp_path / "a.mp4", photo, range(0, 20_000, 40))
    process = start("anonymize", source, "--out", tmp_path / "out")
    while not list(tmp_path.glob("out/.*")):
        assert process.poll() is None
        time.sleep(0.01)
    process.terminate()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM and not list((tmp_path / "out").iterdir())


def test_a_fast_face_is_followed_through_a_gap():
    path = [np.float32([[15 * index, 0, 15 * index + 20, 20]]) for index in range(6)]
    seen = [box if index in (0, 5) else box[:0] for index, box in enumerate(path)]
    for index, boxes in bridged(enumerate(seen), reach=4):
        assert iou(path[index], boxes).max() > 0.99


def test_a_face_that_has_left_is_let_go():
    seen = [np.float32([[0, 0, 9, 9]])[: index == 3] for index in range(8)]
    assert [len(boxes) for _, boxes in bridged(enumerate(seen), 2)] == [0, 1, 1, 1, 1, 1, 0, 0]
