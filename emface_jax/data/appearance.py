"""Random changes to a crop's colours and quality, which move nothing in it."""

import math

import cv2
import numpy as np

from emface_jax.pixels import to_bytes

_RAMP = np.arange(256.0)


def recolour(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change brightness, contrast, saturation and hue, each half of the time."""
    changes = rng.uniform(-1, 1, 4) * (0.125, 0.5, 0.5, 18) * (rng.random(4) < 0.5)
    brightness, contrast, saturation, hue = changes
    if brightness or contrast:
        grey = np.mean(cv2.mean(image)[:3]) * (1 + brightness)
        image = cv2.LUT(image, to_bytes((_RAMP * (1 + brightness) - grey) * (1 + contrast) + grey))
    if saturation or hue:
        table = np.dstack([np.round(_RAMP + hue) % 256, _RAMP * (1 + saturation), _RAMP])
        hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL), to_bytes(table))
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
    return image


def degrade(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Spoil a crop in one of the ways that photos are. Also gives the least legible face."""
    ways = (_darken, _darken, _blur, _shake, _compress, _add_noise, _remove_colour)
    return ways[rng.integers(len(ways))](image, rng)


def _darken(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Too little light. Half are brightened again, which leaves only a few levels."""
    light = math.exp(rng.uniform(math.log(1 / 32), math.log(1 / 2)))
    dark = np.floor(_RAMP * light + rng.random())
    gain = 1 / light if rng.random() < 0.5 else 1
    return cv2.LUT(image, to_bytes(dark * gain)), 0.5 / light


def _blur(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    radius = rng.uniform(0.6, 3)
    return cv2.GaussianBlur(image, (0, 0), radius), 8 * radius


def _shake(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    length = 2 * int(rng.integers(1, 6)) + 1
    return cv2.blur(image, (length, 1) if rng.random() < 0.7 else (1, length)), 2.5 * length


def _compress(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    quality = int(rng.integers(8, 50))
    _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), 160 / quality


def _add_noise(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    reach = rng.uniform(4, 32)
    noise = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
    return cv2.addWeighted(image, 1, noise, reach / 128, -reach), reach / 3


def _remove_colour(image: np.ndarray, _: np.random.Generator) -> tuple[np.ndarray, float]:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB), 0
