"""Resizing, turning and padding RGB arrays."""

from collections.abc import Sequence

import cv2
import numpy as np


def resized(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The image at a width and height, without aliasing."""
    # Area averaging is quick only at exactly a half, and bilinear does not alias above that.
    while True:
        height, width = image.shape[:2]
        halved = (
            (width + 1) // 2 if width > 2 * size[0] + 1 else width,
            (height + 1) // 2 if height > 2 * size[1] + 1 else height,
        )
        if halved == (width, height):
            return cv2.resize(image, size)
        image = cv2.resize(image, halved)


def turned(image: np.ndarray, quarters: int) -> np.ndarray:
    """The image, turned anticlockwise."""
    codes = cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE
    return cv2.rotate(image, codes[quarters % 4 - 1]) if quarters % 4 else image


def padded(image: np.ndarray, multiple: int, colour: Sequence[float]) -> np.ndarray:
    """The image, filled out at the right and bottom to a multiple of a size."""
    height, width = image.shape[:2]
    return padded_to(image, height + -height % multiple, width + -width % multiple, colour)


def padded_to(image: np.ndarray, height: int, width: int, colour: Sequence[float]) -> np.ndarray:
    bottom, right = height - image.shape[0], width - image.shape[1]
    if not bottom and not right:
        return np.ascontiguousarray(image)
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=colour)


def to_bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)
