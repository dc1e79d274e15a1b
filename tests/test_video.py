import json
import signal
import time
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from helpers import FACE, assert_same_faces, json_lines, start, sure_faces

from emface_jax import Faces, video_frames
from emface_jax.hiding import anonymizer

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
        assert (record["width"], record["height"], record["tracks"]) == (180, 150, [1])


def test_anonymize_keeps_frames_and_sound_and_covers_misses(emface, photo, tmp_path, monkeypatch):
    source, search = film(tmp_path / "clip.MOV", photo, rotation=90), anonymizer.search_frames

    def missing_some(*arguments):
        for frame, cut, faces in search(*arguments):
            yield frame, cut, Faces.empty() if frame.number in (0, 4, 5, 6, 7, 11) else faces

    monkeypatch.setattr(anonymizer, "search_frames", missing_some)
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


@pytest.fixture
def still(photo):
    return photo[::2, ::2]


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


def test_a_face_in_one_frame_is_covered_by_time_at_a_variable_rate(emface, still, tmp_path):
    pictures = [still if number == 15 else np.full_like(still, 150) for number in range(32)]

    def hold_the_end(packet, number):
        packet.pts = packet.dts = packet.pts + (number >= 30) * round(19 / packet.time_base)

    source = remux(
        write_video(tmp_path / "a.mp4", pictures, 30, options={"bf": "0"}),
        tmp_path / "b.mp4",
        hold_the_end,
    )
    black = [
        frame.number
        for frame in video_frames(hidden(emface, source))
        if face_is_black(frame.pixels)
    ]
    assert black == list(range(3, 28))


def test_a_moving_face_in_interlaced_video_is_hidden(emface, photo, tmp_path):
    wide = np.pad(photo[::2, ::2], ((0, 0), (0, 256), (0, 0)), "edge")
    pictures = [np.roll(wide, 24 * number, axis=1) for number in range(10)]
    for picture in pictures:
        picture[1::2] = np.roll(picture[1::2], 12, axis=1)
    source = write_video(
        tmp_path / "a.mp4", pictures, options={"x264-params": "tff=1", "crf": "12"}
    )
    frames = list(video_frames(hidden(emface, source)))
    combs = [
        np.abs(np.diff(x[100:].astype(int), axis=0)).mean() for x in (frames[4].pixels, pictures[4])
    ]
    assert len(frames) == 10 and combs[0] < combs[1] / 2
    assert all(
        face_is_black(f.pixels, FACE / 2 + np.array([24, 0, 24, 0]) * f.number) for f in frames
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


def test_a_box_is_held_between_two_times(emface, still, tmp_path):
    source = write_video(tmp_path / "a.mp4", [still] * 10, 10)
    face = {"box": (FACE / 2).tolist(), "from": 0.3, "to": 0.6}
    (tmp_path / "r.json").write_text(
        json.dumps({"format_version": 1, "files": [{"path": "a.mp4", "faces": [face]}]})
    )
    frames = video_frames(hidden(emface, source, "--boxes", tmp_path / "r.json"))
    assert [frame.number for frame in frames if face_is_black(frame.pixels)] == [3, 4, 5, 6]


def test_detect_draws_on_a_video(emface, photo, tmp_path):
    _, out, _ = emface(
        "detect", film(tmp_path / "a.mp4", photo, TIMES[:3]), "--out", tmp_path / "out"
    )
    left, top, _, _ = map(round, json_lines(out)[0]["boxes"][0])
    red, green, _ = watch(tmp_path / "out/a.mp4")[1][0][top, left + 20].astype(int)
    assert green > red + 100


def test_of_two_faces_that_cross_keep_spares_one_and_never_the_other(emface, photo, tmp_path):
    head, boxes = photo[30:200:2, 160:290:2], []
    pictures = np.full((40, 130, 340, 3), 150, np.uint8)
    for number, picture in enumerate(pictures):
        corners = [(15 + 6 * number, 20), (255 - 6 * number, 24)]
        for (left, top), pixels in zip(corners, (head, head[:, ::-1]), strict=True):
            picture[top : top + 85, left : left + 65] = pixels
        boxes.append([(FACE - [160, 30, 160, 30]) / 2 + corner * 2 for corner in corners])
    source = write_video(tmp_path / "a.mp4", pictures)
    hidden(emface, source)
    faces = json.loads((tmp_path / "out/record.json").read_text())["files"][0]["faces"]
    first = min(
        (x for x in faces if x["covered"]), key=lambda x: (x["frames"][0][0], x["frames"][0][2])
    )
    doubts = [face["id"] for face in faces if face.get("in_doubt")]
    frames = list(video_frames(hidden(emface, source, "--keep", ",".join([first["id"], *doubts]))))
    assert doubts and not any(
        face_is_black(frames[number].pixels, boxes[number][0]) for number in range(12)
    )
    assert all(face_is_black(frame.pixels, boxes[frame.number][1]) for frame in frames)


def test_a_small_face_in_large_frames_is_covered_between_full_searches(emface, photo, tmp_path):
    head = cv2.resize(photo[15:215, 125:325], (32, 32), interpolation=cv2.INTER_AREA)
    pictures, corners = np.full((11, 1080, 1920, 3), 150, np.uint8), []
    for number, picture in enumerate(pictures):
        left, top = (
            900 + 5 * number,
            500 + round(40 * np.sin(number * np.pi / 10)),
        )  # no straight line
        picture[top : top + 32, left : left + 32] = head
        corners.append([left, top] * 2)
    frames = video_frames(hidden(emface, write_video(tmp_path / "a.mp4", pictures)))
    assert all(
        face_is_black(f.pixels, (FACE - [125, 15, 125, 15]) * 0.16 + corners[f.number])
        for f in frames
    )
