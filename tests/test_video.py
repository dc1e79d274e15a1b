"""Videos of every kind are read whole, and keep their frames, colours and sound."""

import signal
import time

import av
import numpy as np
import pytest
from helpers import assert_same_faces, json_lines, start, sure_faces
from videos import TIMES, face_is_black, film, hidden, remux, scene, watch, write_video

from emface_jax import video_frames


@pytest.mark.parametrize(("rotation", "mirrored"), [(0, 0), (90, 0), (180, 0), (-90, 0), (90, 1)])
def test_detect_gives_a_line_for_each_upright_frame(emface, photo, tmp_path, rotation, mirrored):
    source = film(tmp_path / "clip.mp4", photo, TIMES[:4], rotation=rotation, mirrored=mirrored)
    status, out, _ = emface("detect", source)
    records = json_lines(out)
    assert status == 0 and [round(1000 * record["time"]) for record in records] == TIMES[:4]
    for record in records:
        assert_same_faces(record["boxes"], scene(photo, record["frame"])[1], 0.7)
        assert (record["width"], record["height"], record["tracks"]) == (180, 150, [1])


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
    assert not list(tmp_path.glob("out/*"))


def test_a_stopped_run_leaves_nothing(photo, tmp_path):
    source = film(tmp_path / "a.mp4", photo, range(0, 6000, 40))
    process = start("anonymize", source, "--out", tmp_path / "out")
    while not list(tmp_path.glob("out/.*.partial")):
        assert process.poll() is None
        time.sleep(0.01)
    process.terminate()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM and not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("names", "codec", "sounds"),
    [
        (["a.ts", "b.ts"], "libx264", [("aac", 48000, "mono")] * 2),  # the clock restarts
        (["a.ts", "b.ts"], "libx264", [("ac3", 44100, "stereo"), ("ac3", 44100, "5.1")]),
        (["a.avi"], "mpeg4", [("mp3", 11025, "mono")]),
        (["a.mxf"], "mpeg2video", [("pcm_s16le", 48000, "mono")]),
    ],
)
def test_odd_videos_keep_all_of_their_frames_and_sound(
    emface, still, tmp_path, names, codec, sounds
):
    parts = [
        write_video(tmp_path / n, [still] * 15, 25, codec, s)
        for n, s in zip(names, sounds, strict=True)
    ]
    (source := parts[0].with_stem("whole")).write_bytes(
        b"".join(part.read_bytes() for part in parts)
    )
    times, frames, sound = watch(hidden(emface, source))
    assert len(frames) == 15 * len(parts) and all(map(face_is_black, frames))
    np.testing.assert_allclose(np.diff(times)[1:], 0.04, atol=0.001)
    assert (
        len(sound) / 48000 == pytest.approx(0.6 * len(parts), abs=0.17)
        and sound[-9000:].std() > 0.1
    )


@pytest.mark.parametrize(
    ("name", "count", "seconds"),
    [
        ("joined.ts", 40, 4),
        ("mp3_11khz.avi", 20, 2.1),
        ("still_scene.ogv", 30, 3),
        ("sound_changes.ts", 34, 3.2),
        ("camera.mxf", 75, 3),
        ("cover_track.mp4", 30, 0),
    ],
)
def test_the_collected_odd_videos(emface, shared, tmp_path, name, count, seconds):
    status = emface("anonymize", shared / "cases" / name, "--out", tmp_path)[0]
    assert status == 0 and sure_faces(tmp_path) == [1]
    with av.open(str(next(tmp_path.glob("*.mp4")))) as result:
        assert result.streams.video[0].frames == count
        lengths = [float(stream.duration * stream.time_base) for stream in result.streams.audio]
        assert sum(lengths) == pytest.approx(seconds, abs=0.35)


def test_a_larger_still_track_is_not_taken_for_the_video(still, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        streams = [
            container.add_stream("libx264", 25, width=side, height=side) for side in (320, 64)
        ]
        for stream, count in zip(streams, (1, 5), strict=True):
            for _ in range(count):
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(still), "rgb24"))
                )
            container.mux(stream.encode(None))
    assert [frame.pixels.shape[0] for frame in video_frames(tmp_path / "a.mp4")] == [64] * 5


@pytest.mark.parametrize(("colorspace", "form"), [(2, "yuv420p"), (1, "yuv420p"), (5, "yuvj420p")])
def test_colours_and_their_tags_are_kept(emface, tmp_path, colorspace, form):
    green = np.full((720, 1280, 3), (0, 189, 0), np.uint8)
    source = write_video(tmp_path / "a.mp4", [green] * 2, colorspace=colorspace, pix_fmt=form)
    frames = []
    for path in source, hidden(emface, source):
        with av.open(str(path)) as container:
            frames.append(next(container.decode(video=0)))
    assert frames[0].colorspace == frames[1].colorspace == colorspace
    np.testing.assert_allclose(
        *(frame.to_ndarray(format="rgb24")[9, 9] for frame in frames), atol=3
    )


def test_a_damaged_packet_costs_only_its_own_frame(emface, still, tmp_path):
    def damage(packet, number):
        if number == 5:
            packet.update(b"\xff" * packet.size)

    source = remux(
        write_video(tmp_path / "a.mp4", [still] * 12, options={"g": "1"}),
        tmp_path / "b.mp4",
        damage,
    )
    status, _, messages = emface("anonymize", source, "--method=fill", "--out", tmp_path / "out")
    frames = list(video_frames(tmp_path / "out/b.mp4"))
    assert status == 0 and messages.count("1 damaged packet") == 1
    assert len(frames) == 11 and all(face_is_black(frame.pixels) for frame in frames)


def test_sound_with_repeated_timestamps_is_kept(emface, still, tmp_path):
    def repeat(packet, number):
        if packet.stream.type == "audio" and number % 4 == 2:
            packet.pts = packet.dts = last[0]
        last[:] = [packet.pts] if packet.stream.type == "audio" else last

    last, source = [], write_video(tmp_path / "a.mkv", [still] * 15, sound=("aac", 48000, "mono"))
    sound = watch(hidden(emface, remux(source, tmp_path / "b.mkv", repeat)))[2]
    assert len(sound) / 48000 == pytest.approx(0.6, abs=0.08)


def test_sound_that_an_edit_list_trimmed_away_does_not_survive(emface, still, tmp_path):
    def trim_a_second(packet, _):
        shift = round(1 / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift

    source = write_video(tmp_path / "a.mp4", [still] * 20, 10, sound=("aac", 48000, "mono"))
    trimmed = remux(source, tmp_path / "b.mp4", trim_a_second)
    loudness = []
    for path in trimmed, hidden(emface, trimmed):
        with av.open(str(path), options={"ignore_editlist": "1"}) as container:
            sound = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])[0]
        loudness.append(np.abs(np.fft.rfft(sound, 96000))[[800, 1600]])
    assert loudness[0][0] > loudness[0][1] / 2 and loudness[1][0] < loudness[1][1] / 50


def test_quality_and_muting(emface, photo, tmp_path):
    source = film(tmp_path / "a.mp4", photo)
    sizes = [hidden(emface, source, "--mute", f"--crf={crf}").stat().st_size for crf in (12, 40)]
    with av.open(str(tmp_path / "out/a.mp4")) as container:
        assert sizes[0] > 3 * sizes[1] and not container.streams.audio


def test_detect_draws_on_a_video(emface, photo, tmp_path):
    _, out, _ = emface(
        "detect", film(tmp_path / "a.mp4", photo, TIMES[:3]), "--out", tmp_path / "out"
    )
    left, top, _, _ = map(round, json_lines(out)[0]["boxes"][0])
    red, green, _ = watch(tmp_path / "out/a.mp4")[1][0][top, left + 20].astype(int)
    assert green > red + 100
