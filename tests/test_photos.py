"""Photos as people save them, through the loader and the commands."""

import os

import numpy as np
import pillow_heif
import pytest
from helpers import FACE, assert_same_faces, json_lines
from PIL import Image

from emface_jax import EmfaceError
from emface_jax.data.images import load_image, upright_size
from emface_jax.media.paint import METHODS, hidden_regions, hide

pillow_heif.register_heif_opener()

# How a camera stores a picture that it marks with each EXIF orientation.
STORED = {
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.transpose(1, 0, 2),
    6: lambda x: np.rot90(x),
    7: lambda x: x.transpose(1, 0, 2)[::-1, ::-1],
    8: lambda x: np.rot90(x, -1),
}


def save_turned(photo, path, orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "Secret camera"
    exif.get_ifd(0x8825)[2] = (51.0, 30.0, 0.0)
    Image.fromarray(STORED[orientation](photo)).save(path, exif=exif.tobytes(), lossless=True)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
def test_a_turned_photo_loads_as_a_viewer_shows_it(photo, tmp_path, suffix, orientation):
    photo = photo[::4, ::4]
    save_turned(photo, path := tmp_path / f"a.{suffix}", orientation)
    assert upright_size(path) == photo.shape[:2]
    for source in path, Image.open(path):
        assert np.abs(load_image(source).astype(int) - photo).mean() < 10


@pytest.mark.parametrize(
    ("name", "kind", "mode", "least_iou"),
    [
        ("a.png", "PNG", "RGB", 0.99),
        ("a.png", "PNG", "RGBA", 0.99),
        ("a.bmp", "BMP", "RGB", 0.99),
        ("a.tif", "TIFF", "CMYK", 0.99),
        ("fête à 東京.JPG", "PNG", "RGB", 0.99),
        ("no extension", "TIFF", "RGB", 0.99),
        ("a.jpg", "JPEG", "RGB", 0.9),
        ("a.jpg", "JPEG", "CMYK", 0.9),
        ("a.webp", "WEBP", "RGB", 0.9),
        ("a.HEIC", "HEIF", "RGB", 0.9),
        ("a.jpg", "JPEG", "L", 0.8),
        ("a.png", "PNG", "LA", 0.8),
        ("a.png", "PNG", "P", 0.8),
        ("a.png", "PNG", "I;16", 0.8),
        ("a.tif", "TIFF", "I;16", 0.8),
    ],
)
def test_every_form_gives_the_same_face(detector, photo, tmp_path, name, kind, mode, least_iou):
    image = Image.fromarray(photo)
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    (deep if mode == "I;16" else image.convert(mode)).save(tmp_path / name, kind)
    assert_same_faces(detector(tmp_path / name).boxes, detector(photo).boxes, least_iou)


def test_sixteen_bit_colour_keeps_its_pixels(photo, tmp_path):
    import cv2

    for name in "a.png", "a.tif":
        cv2.imwrite(str(tmp_path / name), photo[..., ::-1].astype(np.uint16) * 257)
        np.testing.assert_array_equal(load_image(tmp_path / name), photo)


@pytest.mark.parametrize(
    ("shape", "dtype", "words"),
    [
        ((8, 8, 3), float, "0..255"),
        ((3, 8, 8), np.uint8, "channels come first"),
        ((1, 8, 8, 3), np.uint8, "for a batch"),
        ((0, 8, 3), np.uint8, "not an image"),
    ],
)
def test_an_ambiguous_array_is_refused(detector, shape, dtype, words):
    with pytest.raises(EmfaceError, match=f"expected an RGB array of uint8.*{words}"):
        detector(np.zeros(shape, dtype))


@pytest.mark.parametrize("side", [13_300, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a.ppm").write_bytes(f"P6 {side} {side} 255 ".encode())
    with pytest.raises(EmfaceError, match="limit of 175 megapixels"):
        load_image(tmp_path / "a.ppm")


def test_later_pages_are_not_dropped_in_silence(photo, tmp_path):
    pages = [Image.fromarray(photo), Image.fromarray(photo[::-1])]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(EmfaceError, match="several pages"):
        load_image(tmp_path / "a.tif")


@pytest.fixture
def album(photo, tmp_path):
    for name in "a/x.jpg", "b/x.jpg", "b/x.heic", "b/é 1.png":
        (path := tmp_path / "album" / name).parent.mkdir(parents=True, exist_ok=True)
        save_turned(photo, path, 6)
    return tmp_path / "album"


def test_detect_names_bad_files_and_does_the_rest(emface, album, tmp_path):
    (album / "a/cut.jpg").write_bytes((album / "a/x.jpg").read_bytes()[:4000])
    (album / "a/notes.txt").write_text("not a picture\n" * 500)
    (album / ".DS_Store").write_text("hidden")
    status, out, messages = emface(
        "detect", album, tmp_path / "gone.jpg", "--out", tmp_path / "out"
    )
    assert status == 1 and len(messages.splitlines()) == 3
    assert all(name in messages for name in ("cut.jpg", "notes.txt", "gone.jpg"))
    records = json_lines(out)
    assert [list(record) for record in records] == [["path", "boxes", "scores"]] * 4
    for record in records:
        assert_same_faces(record["boxes"], FACE, 0.75)
    drawn = load_image(tmp_path / "out/album/b/é 1.png")
    left, top = np.round(records[-1]["boxes"][0][:2]).astype(int)
    assert drawn[top, left + 9].tolist() == [0, 230, 80]


@pytest.mark.parametrize("method", METHODS)
def test_anonymize_hides_faces_and_keeps_no_metadata(emface, detector, album, tmp_path, method):
    assert emface("anonymize", album, "--out", tmp_path / "out", "--method", method)[0] == 0
    written = sorted((tmp_path / "out").rglob("*.*"))
    assert [path.name for path in written] == ["x.jpg", "x.heic.jpg", "x.jpg", "é 1.png"]
    for path in written:
        assert not Image.open(path).getexif() and b"Secret" not in path.read_bytes()
        assert load_image(path).shape == (320, 448, 3)
    before, after = load_image(album / "b/é 1.png"), load_image(written[-1])
    changed = (before != after).any(axis=2)
    assert changed[55:175, 178:272].mean() > 0.99 and changed.mean() < 0.3


def test_no_output_overwrites_an_input(refused, album, tmp_path):
    before = (album / "a/x.jpg").read_bytes()
    (tmp_path / "link").symlink_to(album)
    (tmp_path / "hard").mkdir()
    os.link(album / "a/x.jpg", tmp_path / "hard/x.jpg")
    for source, out in (album, album), (album, tmp_path / "link"), (album / "a", tmp_path / "hard"):
        assert "would overwrite an input" in refused("anonymize", source, "--out", out)
    assert (album / "a/x.jpg").read_bytes() == before


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("side", [8, 100, 900])
def test_hiding_removes_detail_at_any_size(method, side):
    squares = np.indices((1000, 1000)) * 8 // side
    image = np.repeat((squares.sum(axis=0) % 2 * 255).astype(np.uint8)[..., None], 3, axis=2)
    box = np.array([[20, 20, 20 + side, 20 + side]], np.float32)
    assert hide(image, box, method)[20 : 20 + side, 20 : 20 + side].std() < 8


def test_hidden_regions_by_hand():
    boxes = np.float32([[10, 10, 30, 50], [-5, 90, 4, 99.5], [200, 0, 220, 20]])
    assert hidden_regions(boxes, 100, 100, 0.25).tolist() == [[0, 0, 43, 68], [0, 79, 15, 100]]
