"""Animated GIF, PNG, WebP and AVIF files, which are written again in their own format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image, ImageSequence

from emface_jax.data.images import MAX_PIXELS, open_image, upright
from emface_jax.errors import EmfaceError
from emface_jax.media.clips import Encoding, Frame, Painter
from emface_jax.media.paint import Layer
from emface_jax.media.photos import Picture

_MOST_PIXELS = 4 * MAX_PIXELS  # in all frames together, since Pillow writes them from memory
_USUAL_MILLISECONDS = 100  # what browsers show a frame for if it names no time
_OPTIONS: dict[str, dict[str, Any]] = {
    "GIF": {"disposal": 2},
    "WEBP": {"quality": 95},
    "AVIF": {"quality": 90},
}


class Animation:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_image(path) as image:
            self._format, self._loop = str(image.format), image.info.get("loop")
            if image.width * image.height * getattr(image, "n_frames", 1) > _MOST_PIXELS:
                raise EmfaceError(
                    f"{path}: its frames pass the limit of {_MOST_PIXELS // 10**6} megapixels"
                )
        self.suffix = f".{self._format.lower()}"

    def frames(self) -> Iterator[Frame]:
        for number, time, _, picture in self._pictures():
            yield Frame(number, time, picture.on_white())

    def rewrite(self, target: Path, paint: Painter, encoding: Encoding) -> None:
        images, durations = [], []
        for number, time, duration, picture in self._pictures():
            paint(number, time, [Layer(picture.pixels)])
            images.append(Image.fromarray(picture.pixels))
            durations.append(duration)
        if any(image.mode == "RGBA" for image in images):
            images = [image.convert("RGBA") for image in images]
        kept = {"loop": self._loop, "icc_profile": picture.profile}
        options = _OPTIONS.get(self._format, {}) | {k: v for k, v in kept.items() if v is not None}
        images[0].save(
            target,
            self._format,
            save_all=True,
            append_images=images[1:],
            duration=durations,
            **options,
        )

    def _pictures(self) -> Iterator[tuple[int, float, int, Picture]]:
        """Each frame's number, its time in seconds, its length in milliseconds, and itself."""
        with open_image(self._path) as image:
            elapsed = 0
            for number, frame in enumerate(ImageSequence.Iterator(image)):
                picture = Picture.of(upright(frame))
                duration = round(frame.info.get("duration") or _USUAL_MILLISECONDS)
                yield number, elapsed / 1000, duration, picture
                elapsed += duration
