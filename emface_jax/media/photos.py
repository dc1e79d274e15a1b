"""Writing photos. Only the pixels are written, so no location or thumbnail survives."""

from pathlib import Path

import numpy as np
from PIL import Image

from emface_jax.errors import EmfaceError, first_line
from emface_jax.storage.files import atomic_path

_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
}
_QUALITY = 95


def output_suffix(source: Path) -> str:
    """The source's own suffix where we write that format, and otherwise JPEG's."""
    return source.suffix.lower() if source.suffix.lower() in _FORMATS else ".jpg"


def save_photo(image: np.ndarray, path: Path) -> None:
    kind = _FORMATS[path.suffix.lower()]
    options = {
        "JPEG": {"quality": _QUALITY},
        "WEBP": {"quality": _QUALITY},
        "PNG": {"compress_level": 3},
    }
    with atomic_path(path) as partial:
        try:
            Image.fromarray(image).save(partial, kind, **options.get(kind, {}))
        except ValueError as error:  # such as a side that is too long for the format
            raise EmfaceError(f"cannot write {path}: {first_line(error)}") from error
