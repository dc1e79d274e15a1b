"""Faces in video stay covered."""

import json

import av
import cv2
import numpy as np
import pytest
from helpers import FACE
from videos import TIMES, face_is_black, film, hidden, remux, scene, watch, write_video

from emface_jax import Faces, video_frames
from emface_jax.hiding import anonymizer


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


def test_a_box_is_held_between_two_times(emface, still, tmp_path):
    source = write_video(tmp_path / "a.mp4", [still] * 10, 10)
    face = {"box": (FACE / 2).tolist(), "from": 0.3, "to": 0.6}
    (tmp_path / "r.json").write_text(
        json.dumps({"format_version": 1, "files": [{"path": "a.mp4", "faces": [face]}]})
    )
    frames = video_frames(hidden(emface, source, "--boxes", tmp_path / "r.json"))
    assert [frame.number for frame in frames if face_is_black(frame.pixels)] == [3, 4, 5, 6]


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
