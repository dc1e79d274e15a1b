"""From a labelled image to a training crop."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from ml_collections import ConfigDict

from emface_jax.boxes import centres, sides, size_of
from emface_jax.data.appearance import degrade, recolour
from emface_jax.errors import require_choice
from emface_jax.faces import Labels, scaling
from emface_jax.pixels import resized, turned

# For `faces` sampling:
_SMALLEST_FACE = 8  # pixels in the crop
_LARGEST_FACE = 0.7  # of the crop's side
MOST_ENLARGEMENT = 1.6  # beyond this a face is blurrier than real ones of its size
_LEAST_COVER = 0.5  # of the crop's side, by the image's long side
_ANYWHERE = 0.1  # the share of crops that are not aimed at a face
_OTHER_BORDER = 0.5  # the share that are padded with another colour than the mean

_MOST_TILT = math.radians(45)
_SMALLEST_TURNED_FACE = 14  # smaller ones on their side look like any spot of skin colour
_SMALLEST_PORTRAIT = 40  # the size of face, in the source, that a portrait can be made from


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
    # Shares of the crops:
    turned: float = 0
    tilted: float = 0
    portraits: float = 0
    degraded: float = 0

    def __post_init__(self) -> None:
        require_choice("data.sampling", self.sampling, ("paper", "faces"))

    @classmethod
    def from_config(cls, config: ConfigDict) -> Augmentation:
        data, model = config.data, config.model
        shares = data.turned, data.tilted, data.portraits, data.degraded
        return cls(
            data.image_size, data.sampling, data.min_face, model.anchors.sizes, model.mean, *shares
        )

    def __call__(
        self, image: np.ndarray, labels: Labels, rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        """A crop [size, size, 3], with the faces that stay in it."""
        if self.sampling == "faces" and rng.random() < _OTHER_BORDER:
            colour = rng.integers(0, 256, 3) * rng.integers(2)  # half are black
            return dataclasses.replace(self, fill=tuple(colour.tolist()))._crop(image, labels, rng)
        return self._crop(image, labels, rng)

    def around(
        self,
        image: np.ndarray,
        labels: Labels,
        face: np.ndarray,
        face_size: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Labels]:
        """A crop that shows the box `face` at a size."""
        height, width = image.shape[:2]
        window = self._window_around(face, face_size / float(size_of(face)), height, width, rng)
        return self._varied(image, labels.clipped(height, width), window, rng)

    def _crop(
        self, image: np.ndarray, labels: Labels, rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        labels = labels.clipped(*image.shape[:2])
        faces = labels.boxes[labels.usable]
        large = faces[size_of(faces) > _SMALLEST_PORTRAIT]
        if rng.random() < self.portraits and len(large):
            image, labels = _tight_around(large[rng.integers(len(large))], image, labels, rng)
            window = _window_around_all(image.shape[0], image.shape[1], rng)
        else:
            window = self.pick_window(image.shape[0], image.shape[1], faces, rng)
        return self._varied(image, labels, window, rng)

    def _varied(
        self, image: np.ndarray, labels: Labels, window: Window, rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        """A window's crop, which chance may tilt, mirror, degrade and turn."""
        shares = self.tilted, self.turned, 0.5, self.degraded
        tilted, is_turned, mirrored, degraded = rng.random(4) < shares
        if tilted:
            crop, labels = self._cut_tilted(image, labels, window, rng)
        else:
            crop, labels = self.cut(image, labels, window, self.size, rng)
        if mirrored:
            crop, labels = cv2.flip(crop, 1), labels.transformed(scaling(-1, 1, (self.size, 0)))
        legible = 0.0
        if degraded:
            crop, legible = degrade(crop, rng)
        if is_turned:
            quarters = -int(rng.integers(1, 4))
            crop, labels = turned(crop, quarters), labels.turned(quarters, self.size, self.size)
            legible = max(legible, _SMALLEST_TURNED_FACE)
        middle = centres(labels.boxes)
        labels = labels.clipped(self.size, self.size)
        labels = labels.replace(ignore=labels.ignore | (size_of(labels.boxes) < legible))
        stays = (middle >= 0) & (middle < self.size) & (sides(labels.boxes) > self.min_face)
        return crop, labels.select(stays.all(axis=1))

    def pick_window(
        self, height: int, width: int, faces: np.ndarray, rng: np.random.Generator
    ) -> Window:
        if not len(faces) or rng.random() < (0.5 if self.sampling == "paper" else _ANYWHERE):
            side = max(1, round(min(height, width) * rng.uniform(0.3, 1)))
            left, top = rng.integers(0, [width - side, height - side], endpoint=True).tolist()
            return Window(left, top, side)
        face = faces[rng.integers(len(faces))]
        face_size = float(size_of(face))
        if self.sampling == "paper":  # data-anchor sampling
            nearest = int(np.abs(np.subtract(self.anchor_sizes, face_size)).argmin())
            scale = (
                rng.choice(self.anchor_sizes[: nearest + 2]) * 2 ** rng.uniform(-1, 1) / face_size
            )
        else:
            most = min(_LARGEST_FACE * self.size / face_size, MOST_ENLARGEMENT)
            least = max(_SMALLEST_FACE / face_size, _LEAST_COVER * self.size / max(height, width))
            scale = math.exp(rng.uniform(math.log(min(least, most)), math.log(most)))
        return self._window_around(face, scale, height, width, rng)

    def _window_around(
        self, face: np.ndarray, scale: float, height: int, width: int, rng: np.random.Generator
    ) -> Window:
        side = max(1, round(self.size / scale))
        left = _start_around(face[0], face[2], side, width, rng)
        return Window(left, _start_around(face[1], face[3], side, height, rng), side)

    def cut(
        self, image: np.ndarray, labels: Labels, window: Window, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        """Resize and recolour only the window's part of the image, and pad the rest."""
        origin = np.array(window[:2])
        start, end = np.maximum(origin, 0), np.minimum(origin + window.side, image.shape[1::-1])
        scale = size / window.side
        first = np.minimum(np.round((start - origin) * scale), size - 1).astype(int)
        last = np.maximum(np.round((end - origin) * scale), first + 1).astype(int)
        part = image[start[1] : end[1], start[0] : end[0]]
        part = recolour(resized(part, (last - first).tolist()), rng)
        (left, top), (right, bottom) = first.tolist(), (size - last).tolist()
        crop = cv2.copyMakeBorder(
            part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=self.fill
        )
        x, y = stretch = (last - first) / (end - start)
        return crop, labels.transformed(scaling(x, y, first - start * stretch))

    def _cut_tilted(
        self, image: np.ndarray, labels: Labels, window: Window, rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        """Cut a window that is wide enough to hold the tilted one, and rotate that."""
        angle = rng.triangular(-_MOST_TILT, 0, _MOST_TILT)
        cos, sin = math.cos(angle), math.sin(angle)
        extra = round(window.side * (cos + abs(sin) - 1) / 2)
        wider = Window(window.left - extra, window.top - extra, window.side + 2 * extra)
        size = round(self.size * wider.side / window.side)
        crop, labels = self.cut(image, labels, wider, size, rng)
        rotation = np.array([[cos, -sin], [sin, cos]])

        def about(before: float, after: float) -> np.ndarray:
            return np.column_stack([rotation, after - before * rotation.sum(axis=1)])

        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        warp = about((size - 1) / 2, (self.size - 1) / 2)
        crop = cv2.warpAffine(crop, warp, (self.size, self.size), borderValue=self.fill)
        return crop, labels.transformed(about(size / 2, self.size / 2))


def _tight_around(
    face: np.ndarray, image: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """A photo that is little more than one face, and may cut into it."""
    margins = rng.uniform(-0.08, 0.3, 4) * np.tile(sides(face), 2) * (-1, -1, 1, 1)
    left, top, right, bottom = (face + margins).round().clip(0).astype(int)
    image = image[top : bottom + 1, left : right + 1]
    labels = labels.transformed(scaling(1, 1, (-left, -top)))
    middle = centres(labels.boxes)
    inside = ((middle >= 0) & (middle < image.shape[1::-1])).all(axis=1)
    return image, labels.select(inside).clipped(*image.shape[:2])


def _window_around_all(height: int, width: int, rng: np.random.Generator) -> Window:
    """A window that holds a whole photo, half of the time in a corner as a detector's pass does."""
    side = round(max(height, width) * 2 ** max(0, rng.uniform(-0.3, 2.3)))
    spare = np.array([side - width, side - height])
    left, top = (spare * (rng.random(2) if rng.random() < 0.5 else rng.integers(0, 2, 2))).tolist()
    return Window(-round(left), -round(top), side)


def _start_around(low: float, high: float, side: int, extent: int, rng: np.random.Generator) -> int:
    """Where a window starts that holds `low..high`, with as little padding as can be."""
    least, most = sorted((0, extent - side))
    first, last = (min(max(x, least), most) for x in sorted((float(high) - side, float(low))))
    return round(rng.uniform(first, last))
