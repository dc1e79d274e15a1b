"""Reviewing and correcting what `anonymize` covered."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import page_in_a_browser
from PIL import Image

from emface_jax import EmfaceError, Mask, anonymize, anonymize_file
from emface_jax.data.images import load_image

NAME = "<img src=x onerror=alert(1)>&amp;.png"
FILL = "anonymize", "in", "--out=out", "--method=fill"


@pytest.fixture
def pair(photo, tmp_path, monkeypatch):
    """A folder with a photo of two faces, and one of none."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(pixels := np.hstack([photo[:200, 130:330]] * 2)).save(f"in/{NAME}")
    Image.new("RGB", (64, 48), "teal").save("in/wall.png")
    return pixels


def showing():
    """Whether the left and the right face can be seen."""
    pixels = load_image(f"out/{NAME}")
    return [bool(pixels[70:160, left : left + 60].any()) for left in (65, 265)]


def record():
    content = json.loads(Path("out/record.json").read_text())
    faces = content["files"][0]["faces"]
    faces[:] = sorted((face for face in faces if not face.get("doubtful")), key=lambda f: f["box"])
    return content, faces


def test_the_summary_counts_faces_and_names_files_with_none(emface, pair):
    status, _, messages = emface(*FILL)
    assert status == 0 and "Hid 2 faces in 2 files" in messages and showing() == [False, False]
    assert "Nothing was hidden in wall.png" in messages


def test_keep_spares_one_face_and_only_while_it_is_given(emface, pair):
    emface(*FILL)
    left = record()[1][0]["id"]
    assert emface(*FILL, f"--keep={left.upper()}")[0] == 0 and showing() == [True, False]
    assert [face["covered"] for face in record()[1]] == [False, True]
    status, _, messages = emface(*FILL, "--keep=0badf00d")
    assert status == 1 and "no face has the ID 0badf00d" in messages and showing() == [False, False]


def test_an_edited_record_is_followed_and_left_as_it_is(emface, pair, monkeypatch):
    emface(*FILL)
    content, faces = record()
    del faces[1]
    content["files"][1]["faces"].append({"box": [10, 10, 30, 30]})
    Path("out/record.json").write_text(
        text := "\ufeff" + json.dumps(content, indent=1), newline="\r\n"
    )
    monkeypatch.setattr("emface_jax.Detector.find", None)
    assert emface(*FILL, "--boxes=out/record.json", "--review=page")[0] == 0
    assert showing() == [False, True] and not load_image("out/wall.png")[10:30, 10:30].any()
    assert Path("out/record.json").read_text() == text and Path("out/record-2.json").exists()


@pytest.mark.parametrize(
    ("face", "words"),
    [
        ({"box": [30, 30, 10, 10]}, "not a width and height"),
        ({"box": [900, 0, 950, 40]}, "outside the 64x48 picture"),
        ({"box": [0.1, 0.1, 0.5, 0.5]}, "fractions"),
        ({"box": [1, 1, 9, 9], "form": 3}, "'form' is not one of"),
        ({"box": [1, 1, 9, 9], "from": 3}, "after the last frame"),
        ({"box": [1, 1, 9, 9], "covered": "false"}, "true or false"),
        ({"box": [1, 1, 9]}, "face 1 of wall.png: expected a `box`"),
    ],
)
def test_a_slip_in_a_record_is_named_and_nothing_is_written(refused, pair, face, words):
    Path("r.json").write_text(
        json.dumps({"format_version": 1, "files": [{"path": "wall.png", "faces": [face]}]})
    )
    assert words in refused("anonymize", "in/wall.png", "--out=out", "--boxes=r.json")
    assert not Path("out/wall.png").exists()


def test_a_file_that_the_record_does_not_describe_is_not_passed_through(emface, pair):
    emface(*FILL)
    Image.fromarray(pair[::-1]).save("in/new.png")
    Image.fromarray(pair).save("in/wall.png")
    status, _, messages = emface(*FILL, "--boxes=out/record.json")
    assert status == 1 and "does not list it" in messages and "has changed since" in messages
    assert sorted(path.name for path in Path("out").glob("*.png")) == [NAME]


def test_the_review_page_shows_each_id_and_keeps_names_as_text(emface, refused, pair):
    assert "outside --out" in refused(*FILL, "--review=elsewhere/../out/page")
    assert emface(*FILL, "--review=page")[0] == 0
    for html in Path("page/review.html").read_text(), None:
        html = html or page_in_a_browser(Path("page/review.html").absolute())
        assert all(f"<code>{face['id']}</code>" in html for face in record()[1])
        assert (
            "&lt;img src=x onerror=alert(1)&gt;&amp;amp;.png" in html and "<img src=x" not in html
        )
        assert (
            "nothing was hidden" in html
            and html.count("<img") == html.count('<img src="data:') >= 3
        )


def test_python_gives_what_the_command_gives(emface, pair):
    emface("anonymize", "in", "--out=out")
    np.testing.assert_array_equal(anonymize(pair), load_image(f"out/{NAME}"))
    assert anonymize_file(f"in/{NAME}", "other", mask=Mask("fill")).faces_hidden == 2
    with pytest.raises(EmfaceError, match="gone"):
        anonymize_file("gone.jpg", "other")
