"""Drawing boxes and landmarks, on RGB arrays and on the planes of a video's frame."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

Colour = tuple[int, int, int]

_GREEN, _RED = (0, 230, 80), (255, 60, 60)
_SMALLEST_DOTTED_FACE = 24  # pixels wide; dots would bury a smaller one


def _opaque(colour: Colour) -> tuple[int, ...]:
    return (*colour, 255)


class Layer(NamedTuple):
    """Pixels to paint on in place: a whole picture, or one plane of it."""

    pixels: np.ndarray  # [H, W] or [H, W, channels]
    scale: float = 1  # its size, as a share of the picture's
    values: Callable[[Colour], tuple[int, ...]] = _opaque  # its own values for an RGB colour


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, landmarks: np.ndarray | None = None
) -> np.ndarray:
    """A copy of an RGB image with the boxes outlined, and a dot on each landmark."""
    image = image.copy()
    outline([Layer(image)], boxes, landmarks)
    return image


def outline(layers: Sequence[Layer], boxes: np.ndarray, landmarks: np.ndarray | None) -> None:
    for pixels, scale, values in layers:
        thickest = max(2, max(pixels.shape) // 400)
        # Rounding comes first, so that a smaller plane takes the cell that holds that pixel.
        corners = (boxes.round() * scale).astype(int).tolist()
        for row, (left, top, right, bottom) in enumerate(corners):
            thickness = min(thickest, 1 + (right - left) // 24)
            cv2.rectangle(pixels, (left, top), (right, bottom), values(_GREEN), thickness)
            if landmarks is not None and right - left >= scale * _SMALLEST_DOTTED_FACE:
                for point in (landmarks[row].round() * scale).astype(int).tolist():
                    cv2.circle(pixels, point, thickness, values(_RED), cv2.FILLED)
