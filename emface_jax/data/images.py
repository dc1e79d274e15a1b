"""The one image loader: any photo to RGB bytes, the way that a viewer shows it."""

import functools
import importlib.util
import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from emface_jax.errors import EmfaceError, first_line

ImageFile = str | os.PathLike[str] | BinaryIO | bytes | bytearray | memoryview
ImageLike = ImageFile | Image.Image | np.ndarray

MAX_PIXELS = 260_000_000
IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
).union((".heic", ".heif", ".ppm", ".pgm"))
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "HEIF")
_ANIMATIONS = ("PNG", "GIF", "WEBP", "AVIF")  # further pictures in a JPEG or HEIC are only aids
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION, _SUBFILE_TYPE, _DNG_VERSION = 0x0112, 254, 50706  # TIFF's and EXIF's tags
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_END = b"\xff\xd9"
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_RAW = "a camera's raw file, of which only a preview can be read; export it as JPEG or TIFF"

# Pillow's limits are below phones' photos and editors' metadata. It refuses at twice its figure.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class NotAnImageError(EmfaceError):
    """A file is in no image format that we read."""


class AnimationError(EmfaceError):
    """An image file holds moving pictures."""


class Photo(NamedTuple):
    """An image's upright pixels, which may be fewer than its own height and width."""

    pixels: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, pixels: np.ndarray) -> Photo:
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))


def is_image(source: object) -> bool:
    """Whether something is of a type that holds one image."""
    kinds = np.ndarray, Image.Image, str, os.PathLike, bytes, bytearray, memoryview
    return isinstance(source, kinds) or hasattr(source, "read")


def load_image(source: ImageLike, name: str | None = None) -> np.ndarray:
    """A file, its bytes, a PIL image or an array as upright uint8 RGB [H, W, 3]."""
    return load_photo(source, 1, name).pixels


def load_photo(source: ImageLike, scale: float, name: str | None = None) -> Photo:
    """Like `load_image`, but a JPEG may be decoded as small as `scale`, which is quicker."""
    if isinstance(source, np.ndarray):
        return Photo.of(_checked_array(source))
    if isinstance(source, Image.Image):
        with _reading(name or "the PIL image"):
            return Photo.of(to_rgb(upright(source)))
    with open_image(source, name) as image:
        shape = _upright_size(image)
        return Photo(to_rgb(still(image, scale)), shape)


def upright_size(source: ImageFile) -> tuple[int, int]:
    """The height and width that `load_image` would give, read from the header."""
    with open_image(source) as image:
        return _upright_size(image)


@contextmanager
def open_image(source: ImageFile, name: str | None = None) -> Iterator[Image.Image]:
    """An image that is not yet decoded. Pillow's errors inside the block become ours."""
    if not is_image(source):
        raise EmfaceError(
            f"expected a path, a file's bytes, a PIL image or a NumPy array, "
            f"not {type(source).__name__}"
        )
    if isinstance(source, bytes | bytearray | memoryview):
        source, name = io.BytesIO(source), name or "the bytes"
    name = name or str(source)
    with _reading(name), ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = stack.enter_context(open(source, "rb"))
        try:
            image = stack.enter_context(Image.open(source, formats=_formats()))
        except UnidentifiedImageError as error:
            raise _unknown_format(source) from error
        _require_size(image)
        if image.format == "TIFF":
            tags = image.getexif()
            if _DNG_VERSION in tags or tags.get(_SUBFILE_TYPE, 0) & 1:
                raise ValueError(_RAW)
        yield image


def still(image: Image.Image, scale: float = 1) -> Image.Image:
    """An open file's one picture, decoded and upright."""
    if image.format in _ANIMATIONS and getattr(image, "is_animated", False):
        raise AnimationError("it holds several frames, which only the commands read")
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        raise ValueError("it holds several pages; save each as a file of its own")
    size, file = image.size, getattr(image, "fp", None)
    if scale < 1:
        image.draft(None, (math.ceil(size[0] * scale), math.ceil(size[1] * scale)))
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or not file:
            raise
        file.seek(0)  # some cameras leave out the marker that ends a JPEG
        image = Image.open(io.BytesIO(file.read() + _JPEG_END), formats=["JPEG"])
        corner = image.crop((size[0] - 1, size[1] - 1, *size))
        if set(np.asarray(corner).ravel()) <= {
            127,
            128,
        }:  # the grey with which the decoder fills a gap
            raise
    return upright(image)


def upright(image: Image.Image) -> Image.Image:
    """Turned by its EXIF. Pillow's own function also writes the EXIF, and fails on odd tags."""
    _require_size(image)
    image.load()
    turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION, 1))
    return image if turn is None else image.transpose(turn)


def to_rgb(image: Image.Image) -> np.ndarray:
    """A decoded image's pixels, with any transparency laid over white."""
    image = with_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def with_8_bits(image: Image.Image) -> Image.Image:
    """Deep grey keeps the top eight of the bits that it uses: sensors often fill only 10 or 12."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if not image.mode.startswith("I"):
        return image
    values = np.asarray(image).astype(np.int64)
    values -= min(int(values.min()), 0)
    return Image.fromarray((values >> max(int(values.max()).bit_length() - 8, 0)).astype(np.uint8))


def is_turned(image: Image.Image) -> bool:
    return image.getexif().get(_ORIENTATION) in _UPRIGHT


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Pillow's TIFF reader gives the upright size by itself.
    turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    return (image.width, image.height) if turned else (image.height, image.width)


def _require_size(image: Image.Image) -> None:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(_TOO_LARGE if image.width * image.height else "it has no pixels")


def _unknown_format(file: BinaryIO) -> Exception:
    """The error for a file that Pillow cannot open. FFmpeg would take some for broken videos."""
    start = b""
    if file.seekable():
        file.seek(0)
        start = file.read(16)
    if start[4:8] == b"ftyp" and start[8:12] in (*_HEIC_BRANDS, b"avif", b"avis"):
        unsupported = "HEIF" not in _formats() and start[8:12] in _HEIC_BRANDS
        return ValueError("HEIC needs emface-jax's heic extra" if unsupported else "it is damaged")
    if start[4:12] == b"ftypcrx " or start.startswith((b"IIRO", b"IIU\0", b"FUJIFILMCCD")):
        return ValueError(_RAW)
    return NotAnImageError("not an image in a known format")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn the many errors of Pillow's decoders into ours."""
    try:
        yield
    except (NotAnImageError, AnimationError) as error:
        raise type(error)(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise EmfaceError(f"{name}: {_TOO_LARGE}") from error
    except EmfaceError:
        raise
    except Exception as error:
        raise EmfaceError(f"{name}: {first_line(error)}") from error


@functools.cache
def _formats() -> tuple[str, ...]:
    if importlib.util.find_spec("pillow_heif") is None:
        return _FORMATS[:-1]
    importlib.import_module("pillow_heif").register_heif_opener()
    return _FORMATS


def _checked_array(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.uint8:
        advice = "scale it to 0..255 and use astype(np.uint8)"
    elif array.ndim == 4:
        advice = "for a batch, pass list(array)"
    elif array.ndim == 3 and array.shape[2] in (1, 4):
        advice = "for grey or alpha, pass a PIL image"
    elif array.ndim == 3 and array.shape[2] != 3:
        advice = "if the channels come first, use transpose(1, 2, 0)"
    elif array.ndim not in (2, 3) or not array.size:
        advice = "this is not an image"
    elif array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise EmfaceError(f"the array is {_TOO_LARGE}")
    else:
        return array if array.ndim == 3 else np.dstack([array] * 3)
    raise EmfaceError(
        f"expected an RGB array of uint8 [height, width, 3], not {array.dtype} "
        f"{list(array.shape)}: {advice}"
    )
