"""The one image loader: any photo to RGB bytes, the way that a viewer shows it."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from emface_jax.errors import EmfaceError, first_line

ImageFile = str | os.PathLike[str] | BinaryIO
ImageLike = ImageFile | Image.Image | np.ndarray

MAX_PIXELS = 175_000_000
_HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
).union(_HEIC_SUFFIXES, (".ppm", ".pgm"))
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "HEIF")
_SEQUENCES = ("PNG", "GIF", "WEBP", "TIFF")  # further pictures in a JPEG or HEIC are only aids
_ORIENTATION = 0x0112
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"

# Pillow warns from 89 megapixels, which is inside our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class NotAnImageError(EmfaceError):
    """A file is in no image format that we read."""


class Photo(NamedTuple):
    """An image's upright pixels, which may be fewer than its own height and width."""

    pixels: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Photo":
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))


def is_image(source):
    return isinstance(source, (np.ndarray, str, os.PathLike))


def load_photo(source, scale):
    return Photo.of(load_image(source))


def load_image(source: ImageLike, name: str | None = None) -> np.ndarray:
    """A file, a PIL image or an array as upright uint8 RGB [H, W, 3]."""
    if isinstance(source, np.ndarray):
        return _checked_array(source)
    if isinstance(source, Image.Image):
        with _reading(name or "the PIL image"):
            return _to_rgb(source)
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        raise EmfaceError(
            f"expected a path, a PIL image or a NumPy array, not {type(source).__name__}"
        )
    with _reading(name or str(source)), _open(source) as image:
        if image.format in _SEQUENCES and getattr(image, "is_animated", False):
            raise ValueError("it holds several pages or frames; save each as a file of its own")
        return _to_rgb(image)


def upright_size(source: ImageFile) -> tuple[int, int]:
    """The height and width that `load_image` would give, read from the header."""
    with _reading(str(source)), _open(source) as image:
        # Pillow's TIFF reader gives the upright size by itself.
        turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn the many errors of Pillow's decoders into ours."""
    try:
        yield
    except UnidentifiedImageError as error:
        if name.lower().endswith(_HEIC_SUFFIXES) and "HEIF" not in _formats():
            raise EmfaceError(f"{name}: HEIC needs emface-jax's heic extra") from error
        raise NotAnImageError(f"{name}: not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise EmfaceError(f"{name}: {_TOO_LARGE}") from error
    except Exception as error:
        raise EmfaceError(f"{name}: {first_line(error)}") from error


@functools.cache
def _formats() -> tuple[str, ...]:
    if importlib.util.find_spec("pillow_heif") is None:
        return _FORMATS[:-1]
    importlib.import_module("pillow_heif").register_heif_opener()
    return _FORMATS


def _open(source: ImageFile) -> Image.Image:
    return Image.open(source, formats=_formats())


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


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
