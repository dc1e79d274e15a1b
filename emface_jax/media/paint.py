"""Drawing boxes on an image, and hiding what is in them."""

import cv2
import numpy as np

from emface_jax.boxes import centres, clip, from_centres, sides
from emface_jax.errors import require_choice

METHODS = ("blur", "pixelate", "fill")
MARGIN = 0.15  # added on each side, as a share of the box's width or height
_EXTRA_PIXELS = 8  # also on each side, since a small face's box is the least exact
_CELLS = 4  # a hidden region keeps this many colours along each side, whatever its size
_GREEN = (0, 230, 80)


def draw_boxes(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """A copy of an RGB image with the boxes outlined."""
    image = image.copy()
    thickest = max(2, max(image.shape) // 400)
    for left, top, right, bottom in boxes.round().astype(int).tolist():
        thickness = min(thickest, 1 + (right - left) // 24)
        cv2.rectangle(image, (left, top), (right, bottom), _GREEN, thickness)
    return image


def hidden_regions(
    boxes: np.ndarray, height: int, width: int, margin: float = MARGIN
) -> np.ndarray:
    """The whole pixels that `hide` changes, as boxes."""
    grown = from_centres(centres(boxes), sides(boxes) * (1 + 2 * margin) + 2 * _EXTRA_PIXELS)
    grown = clip(grown, height, width)
    regions = np.hstack([np.floor(grown[:, :2]), np.ceil(grown[:, 2:])]).astype(int)
    return regions[(sides(regions) > 0).all(axis=1)]


def hide(
    image: np.ndarray, boxes: np.ndarray, method: str = "blur", margin: float = MARGIN
) -> np.ndarray:
    """A copy of an RGB image with each box, and a margin around it, made unrecognisable."""
    require_choice("the method", method, METHODS)
    image = image.copy()
    height, width = image.shape[:2]
    for left, top, right, bottom in hidden_regions(boxes, height, width, margin).tolist():
        region = image[top:bottom, left:right]
        if method == "fill":
            region[:] = 0
            continue
        size = right - left, bottom - top
        few = [max(1, min(_CELLS, side // 4)) for side in size]
        cells = cv2.resize(region, few, interpolation=cv2.INTER_AREA)
        spread = cv2.INTER_CUBIC if method == "blur" else cv2.INTER_NEAREST
        region[:] = cv2.resize(cells, size, interpolation=spread)
    return image
