"""From a labelled image to a training crop."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from ml_collections import ConfigDict

from emface_jax.boxes import area, centres, clip, sides
from emface_jax.errors import require_choice

# For `faces` sampling:
_SMALLEST_FACE = 8  # pixels in the crop
_LARGEST_FACE = 0.7  # of the crop's side
_MOST_ENLARGEMENT = 1.6  # beyond this a face is blurrier than real ones of its size
_LEAST_COVER = 0.5  # of the crop's side, by the image's long side
_ANYWHERE = 0.1  # the share of crops that are not aimed at a face


class Window(NamedTuple):
    """A square of the source image, which may reach past its edges."""

    left: int
    top: int
    side: int


@dataclass(frozen=True)
class Augmentation:
    size: int
    sampling: str
    min_face: float
    anchor_sizes: tuple[float, ...]
    fill: tuple[float, ...]

    def __post_init__(self) -> None:
        require_choice("data.sampling", self.sampling, ("paper", "faces"))

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Augmentation":
        data, model = config.data, config.model
        return cls(data.image_size, data.sampling, data.min_face, model.anchors.sizes, model.mean)

    def __call__(
        self, image: np.ndarray, boxes: np.ndarray, ignore: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A crop [size, size, 3], with the boxes that stay in it and their `ignore` flags."""
        height, width = image.shape[:2]
        boxes = clip(boxes, height, width)
        window = self.pick_window(height, width, boxes[~ignore & (area(boxes) > 0)], rng)
        crop, boxes = self.cut(image, boxes, window, rng)
        inside = ((centres(boxes) >= 0) & (centres(boxes) < self.size)).all(axis=1)
        boxes = clip(boxes, self.size, self.size)
        stays = inside & (sides(boxes) > self.min_face).all(axis=1)
        if rng.random() < 0.5:
            crop = cv2.flip(crop, 1)
            boxes[:, [0, 2]] = self.size - boxes[:, [2, 0]]
        return crop, boxes[stays], ignore[stays]

    def pick_window(
        self, height: int, width: int, faces: np.ndarray, rng: np.random.Generator
    ) -> Window:
        if not len(faces) or rng.random() < (0.5 if self.sampling == "paper" else _ANYWHERE):
            side = max(1, round(min(height, width) * rng.uniform(0.3, 1)))
            left, top = rng.integers(0, [width - side, height - side], endpoint=True).tolist()
            return Window(left, top, side)
        face = faces[rng.integers(len(faces))]
        face_size = math.sqrt(area(face))
        if self.sampling == "paper":  # data-anchor sampling
            nearest = int(np.abs(np.subtract(self.anchor_sizes, face_size)).argmin())
            scale = (
                rng.choice(self.anchor_sizes[: nearest + 2]) * 2 ** rng.uniform(-1, 1) / face_size
            )
        else:
            most = min(_LARGEST_FACE * self.size / face_size, _MOST_ENLARGEMENT)
            least = max(_SMALLEST_FACE / face_size, _LEAST_COVER * self.size / max(height, width))
            scale = math.exp(rng.uniform(math.log(min(least, most)), math.log(most)))
        side = max(1, round(self.size / scale))
        left = _start_around(face[0], face[2], side, width, rng)
        return Window(left, _start_around(face[1], face[3], side, height, rng), side)

    def cut(
        self, image: np.ndarray, boxes: np.ndarray, window: Window, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Resize and recolour only the window's part of the image, and pad the rest."""
        origin = np.array(window[:2])
        start, end = np.maximum(origin, 0), np.minimum(origin + window.side, image.shape[1::-1])
        scale = self.size / window.side
        first = np.minimum(np.round((start - origin) * scale), self.size - 1).astype(int)
        last = np.maximum(np.round((end - origin) * scale), first + 1).astype(int)
        part = image[start[1] : end[1], start[0] : end[0]]
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        part = recolour(cv2.resize(part, (last - first).tolist(), interpolation=method), rng)
        (left, top), (right, bottom) = first.tolist(), (self.size - last).tolist()
        crop = cv2.copyMakeBorder(
            part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=self.fill
        )
        corners = (boxes.reshape(-1, 2, 2) - start) * (last - first) / (end - start) + first
        return crop, corners.reshape(-1, 4).astype(np.float32)


def _start_around(low: float, high: float, side: int, extent: int, rng: np.random.Generator) -> int:
    """Where a window starts that holds `low..high`, with as little padding as can be."""
    least, most = sorted((0, extent - side))
    first, last = np.clip(sorted((high - side, low)), least, most)
    return round(rng.uniform(first, last))


def recolour(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change brightness, contrast, saturation and hue, each half of the time."""
    changes = rng.uniform(-1, 1, 4) * (0.125, 0.5, 0.5, 18) * (rng.random(4) < 0.5)
    brightness, contrast, saturation, hue = changes
    ramp = np.arange(256.0)
    if brightness or contrast:
        grey = np.mean(cv2.mean(image)[:3]) * (1 + brightness)
        image = cv2.LUT(image, _bytes((ramp * (1 + brightness) - grey) * (1 + contrast) + grey))
    if saturation or hue:
        table = np.dstack([np.round(ramp + hue) % 256, ramp * (1 + saturation), ramp])
        hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL), _bytes(table))
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
    return image


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)
