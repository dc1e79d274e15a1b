"""Photos that are read to be written again. Of their metadata, only the colour profile is kept."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from emface_jax.data.images import open_image, still, to_rgb, with_8_bits
from emface_jax.errors import EmfaceError, first_line

_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"quality": 95},
    "PNG": {"compress_level": 3},
}


class Picture(NamedTuple):
    pixels: np.ndarray  # upright RGB, or RGBA where any of it is transparent
    profile: bytes | None = None  # ICC

    @classmethod
    def of(cls, image: Image.Image) -> Picture:
        """From a decoded, upright image."""
        profile, image = image.info.get("icc_profile") or None, with_8_bits(image)
        if profile and profile[16:20] != b"RGB ":  # it would not fit the RGB that we write
            image, profile = _in_srgb(image, profile), None
        if not image.has_transparency_data:
            return cls(np.array(image if image.mode == "RGB" else image.convert("RGB")), profile)
        pixels = np.array(image.convert("RGBA"))
        pixels[pixels[..., 3] == 0] = 0  # what was erased is often still there, and may be a face
        return cls(pixels if (pixels[..., 3] < 255).any() else pixels[..., :3].copy(), profile)

    @property
    def transparent(self) -> bool:
        return self.pixels.shape[2] == 4

    def on_white(self) -> np.ndarray:
        """The RGB that a viewer shows."""
        return to_rgb(Image.fromarray(self.pixels)) if self.transparent else self.pixels


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        converted = ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:  # viewers ignore a profile that does not fit, too
        return image
    return image if converted is None or image.has_transparency_data else converted


def read_picture(path: Path) -> Picture:
    with open_image(path) as image:
        return Picture.of(still(image))


def output_suffix(source: Path, picture: Picture) -> str:
    """The source's own suffix where that format holds the picture, or else JPEG's or PNG's."""
    kind = _FORMATS.get(source.suffix.lower())
    if picture.transparent and kind in (None, "JPEG", "BMP"):
        return ".png"
    return source.suffix.lower() if kind else ".jpg"


def save_picture(picture: Picture, path: Path, suffix: str) -> None:
    kind = _FORMATS[suffix.lower()]
    options = _OPTIONS.get(kind, {}) | ({"icc_profile": picture.profile} if picture.profile else {})
    try:
        Image.fromarray(picture.pixels).save(path, kind, **options)
    except ValueError as error:  # such as a side that is too long for the format
        raise EmfaceError(f"cannot write it as {kind}: {first_line(error)}") from error
