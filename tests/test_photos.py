"""Photos as people save them, through the loader and the commands."""

import io
import os

import numpy as np
import pillow_heif
import pytest
from helpers import FACE, assert_same_faces, json_lines, sure_faces
from PIL import Image, ImageCms, PngImagePlugin

from emface_jax import EmfaceError, anonymize, video_frames
from emface_jax.boxes import iou
from emface_jax.data import images
from emface_jax.data.images import load_image, upright_size
from emface_jax.faces import Labels
from emface_jax.hiding.anonymizer import boxes_to_hide, cautious
from emface_jax.hiding.masks import METHODS, Mask
from emface_jax.media.paint import Layer
from emface_jax.pixels import resized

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


@pytest.mark.parametrize("side", [16_200, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a.ppm").write_bytes(f"P6 {side} {side} 255 ".encode())
    with pytest.raises(EmfaceError, match="limit of 260 megapixels"):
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
    assert [list(record) for record in records] == [
        ["path", "width", "height", "boxes", "scores", "landmarks"]
    ] * 4
    for record in records:
        assert_same_faces(record["boxes"], FACE, 0.75)
    drawn = load_image(tmp_path / "out/album/b/é 1.png")
    left, top = np.round(records[-1]["boxes"][0][:2]).astype(int)
    assert drawn[top, left + 9].tolist() == [0, 230, 80]
    x, y = np.round(records[-1]["landmarks"][0][2]).astype(int)
    assert drawn[y, x].tolist() == [255, 60, 60] and records[-1]["width"] == 448


@pytest.mark.parametrize("method", METHODS)
def test_anonymize_hides_faces_and_keeps_no_metadata(emface, detector, album, tmp_path, method):
    assert emface("anonymize", album, "--out", tmp_path / "out", "--method", method)[0] == 0
    written = sorted((tmp_path / "out").glob("*/*"))
    assert [path.name for path in written] == ["x.jpg", "x.heic.jpg", "x.jpg", "é 1.png"]
    for path in written:
        assert not Image.open(path).getexif() and b"Secret" not in path.read_bytes()
        assert load_image(path).shape == (320, 448, 3)
    before, after = load_image(album / "b/é 1.png"), load_image(written[-1])
    changed = (before != after).any(axis=2)
    assert changed[55:175, 178:272].mean() > 0.95 and changed.mean() < 0.3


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
    Mask(method, "box").apply([Layer(image)], box)
    assert image[20 : 20 + side, 20 : 20 + side].std() < 16


def covered(boxes, shape, margin=0.25):
    canvas = np.full((200, 200), 255, np.uint8)
    Mask("fill", shape, margin).apply([Layer(canvas)], np.float32(boxes))
    return 1 - canvas / 255


def test_a_box_mask_by_hand():
    expected = np.zeros((200, 200))
    expected[:68, :43] = 1
    np.testing.assert_array_equal(covered([[10, 10, 30, 50], [300, 0, 320, 20]], "box"), expected)


def test_an_ellipse_covers_the_whole_face_and_fades_outside_it():
    cover = covered([[70, 60, 130, 140]], "ellipse", margin=0)
    y, x = np.indices(cover.shape) + 0.5
    radius = np.hypot((x - 100) / 30, (y - 100) / 40)
    assert (cover[radius <= 1] == 1).all() and not cover[radius > 1.5].any()
    assert len(np.unique(cover[100, 100:])) > 4
    assert (covered([[0, 60, 30, 140]], "ellipse", margin=0)[62:138, 0] == 1).all()  # half a face


def is_hidden(before, after):
    """Whether the face's detail is gone, however the pictures are brightened."""
    a, b = (np.diff(x[80:160, 195:255, 1].astype(float), axis=1).ravel() for x in (before, after))
    return b.std() == 0 or np.corrcoef(a, b)[0, 1] < 0.3


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("light", [1, 1 / 32])
def test_a_face_is_hidden_at_any_turn_and_in_the_dark(photo, turns, light):
    stored = np.rot90((photo * light).astype(np.uint8), turns)
    assert is_hidden(photo, np.rot90(anonymize(stored), -turns)) and not is_hidden(
        photo, np.rot90(stored, -turns)
    )


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_photo_has_every_face_hidden_that_the_upright_one_has(detector, photo, turns):
    group = photo.copy()
    for place, side in enumerate([12, 14, 16, 20, 24, 28, 32]):
        group[-side:, 60 * place :][:, :side] = resized(photo[50:190, 155:295], (side, side))
    careful = cautious(detector)
    upright = boxes_to_hide(careful, group, False)
    stored = Labels.of(upright).turned(turns, *group.shape[:2]).boxes
    found = boxes_to_hide(careful, np.rot90(group, turns), False)
    assert len(upright) > 3 and (iou(stored[:, None], found).max(axis=1) > 0.5).all()


def odd_files(photo):
    image, grey = Image.fromarray(photo), photo[..., 1].astype(np.int32)

    def saved(image, kind, **options):
        image.save(buffer := io.BytesIO(), kind, **options)
        return buffer.getvalue()

    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112], exif[0x011A] = 6, 72
    turned = exif.tobytes().replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x0a")  # a signed fraction
    turned = turned.replace(b"\0\0\0\x48\0\0\0\1", b"\xff" * 4 + bytes(4))
    text.add_itxt("XML:com.adobe.xmp", "<x/>" * 2**20, zip=True)
    return {
        "ten_bits.png": saved(Image.fromarray((grey * 4).astype(np.uint16)), "PNG"),
        "int32.tif": saved(Image.fromarray(grey), "TIFF"),
        "heic_named.jpg": saved(image, "HEIF"),
        "odd_exif.jpg": saved(Image.fromarray(np.rot90(photo)), "JPEG", exif=turned),
        "no_end_marker.jpg": saved(image, "JPEG", quality=95)[:-2],
        "large_xmp.png": saved(image, "PNG", pnginfo=text),
    }


def test_odd_but_ordinary_photos_are_read_whole(emface, photo, tmp_path):
    (tmp_path / "in").mkdir()
    for name, content in odd_files(photo).items():
        (tmp_path / "in" / name).write_bytes(content)
    assert emface("anonymize", tmp_path / "in", "--out", tmp_path / "out")[0] == 0
    for path in (tmp_path / "in").iterdir():
        result = load_image(tmp_path / "out" / path.name)
        assert (
            is_hidden(photo, result)
            and np.abs(result[250:, :, 1] - 1.0 * photo[250:, :, 1]).mean() < 8
        )


def test_a_200_megapixel_photo_is_read(tmp_path):
    Image.new("L", (16320, 12240), 99).save(tmp_path / "a.jpg")
    pixels, shape = images.load_photo(tmp_path / "a.jpg", 1 / 8)
    assert shape == (12240, 16320) and (pixels == 99).all()


def test_heic_without_its_extra_and_raw_files_are_named(refused, photo, tmp_path, monkeypatch):
    Image.fromarray(photo).save(tmp_path / "a.jpg", "HEIF")
    Image.fromarray(photo).save(tmp_path / "a.dng", "TIFF", tiffinfo={254: 1})
    monkeypatch.setattr(images, "_formats", lambda: images._FORMATS[:-1])
    assert "heic extra" in refused("anonymize", tmp_path / "a.jpg", "--out", tmp_path / "out")
    assert "raw file" in refused("anonymize", tmp_path / "a.dng", "--out", tmp_path / "out")


def test_the_colour_profile_is_kept(emface, photo, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(photo).save(tmp_path / "a.jpg", icc_profile=profile)
    emface("anonymize", tmp_path / "a.jpg", "--out", tmp_path / "out")
    assert Image.open(tmp_path / "out/a.jpg").info["icc_profile"] == profile


@pytest.mark.parametrize("opacity", [0, 1, 255])
def test_transparency_is_kept_and_hides_no_face(emface, photo, tmp_path, opacity):
    alpha = np.full(photo.shape[:2], opacity, np.uint8)
    alpha[280:] = np.arange(448) // 2
    Image.fromarray(np.dstack([photo, alpha])).save(tmp_path / "a.png")
    emface("anonymize", tmp_path / "a.png", "--out", tmp_path / "out")
    result = np.asarray(Image.open(tmp_path / "out/a.png"))
    assert is_hidden(photo, result) and np.abs(result[..., 3] - 1.0 * alpha).mean() < 1


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_every_frame_of_an_animation_is_hidden(emface, photo, tmp_path, suffix):
    frames = [Image.fromarray(np.roll(photo, 3 * number, axis=1)) for number in range(3)]
    frames[0].save(
        path := tmp_path / f"a.{suffix}",
        save_all=True,
        append_images=frames[1:],
        duration=[100, 200, 50],
    )
    assert emface("anonymize", path, "--method=fill", "--out", tmp_path / "out")[0] == 0
    result = list(video_frames(tmp_path / "out" / path.name))
    assert [frame.time for frame in result] == [0, 0.1, 0.3]
    assert all(f.pixels[70:160, 190:260].max() < 40 < f.pixels[250:].mean() for f in result)
    with pytest.raises(EmfaceError, match="several frames"):
        load_image(path)


def test_the_collected_odd_photos(emface, shared, tmp_path):
    photos = [path for path in (shared / "cases").iterdir() if path.suffix in images.IMAGE_SUFFIXES]
    status, _, messages = emface("anonymize", *photos, "--out", tmp_path)
    assert status == 0 and " in 9 files" in messages and sure_faces(tmp_path) == [1] * 9
    assert load_image(tmp_path / "heic_named.jpg").shape == (512, 512, 3)
    assert len(list(video_frames(tmp_path / "animated.avif"))) == 3
    profiles = (
        Image.open(x / "display_p3.jpg").info["icc_profile"] for x in (tmp_path, shared / "cases")
    )
    assert len(set(profiles)) == 1
    with pytest.raises(EmfaceError, match="raw file"):
        load_image(shared / "cases/raw.dng")
