"""Making faces unrecognisable."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from emface_jax.boxes import centres, sides
from emface_jax.errors import EmfaceError, require_choice
from emface_jax.media.paint import Layer

METHODS = ("blur", "pixelate", "fill")
SHAPES = ("auto", "ellipse", "box")
MARGIN = 0.15

_EXTRA_PIXELS = 8  # on each side, beyond the margin, since a small face's box is the least exact
_FEATHER = 0.15  # an ellipse fades out over this share of its radius, outside the full cover
_CELLS = 4  # a hidden region keeps this many colours along each side, whatever its size


@dataclass(frozen=True)
class Mask:
    """How a face is hidden."""

    method: str = METHODS[0]
    shape: str = "auto"  # an ellipse for `blur`, and otherwise a box
    margin: float = MARGIN  # added on each side, as a share of the face's width or height

    def __post_init__(self) -> None:
        require_choice("the method", self.method, METHODS)
        require_choice("the shape", self.shape, SHAPES)
        if not isinstance(self.margin, numbers.Real) or not 0 <= self.margin <= 100:
            raise EmfaceError(f"the margin must be from 0 to 100, not {self.margin!r}")

    @property
    def is_round(self) -> bool:
        return self.shape == "ellipse" or (self.shape == "auto" and self.method == "blur")

    def apply(self, layers: Sequence[Layer], boxes: np.ndarray) -> None:
        """Hide the boxes [N, 4], in place."""
        height, width = layers[0].pixels.shape[:2]
        if self.is_round:
            boxes = _continued_past_edges(boxes, height, width)
        radii = sides(boxes) * (0.5 + self.margin) + _EXTRA_PIXELS
        for middle, radius in zip(centres(boxes).tolist(), radii.tolist(), strict=True):
            for layer in layers:
                self._hide(layer, *(layer.scale * value for value in (*middle, *radius)))

    def _hide(self, layer: Layer, x: float, y: float, across: float, down: float) -> None:
        reach = 1 + _FEATHER if self.is_round else 1
        left, top = max(0, math.floor(x - reach * across)), max(0, math.floor(y - reach * down))
        right, bottom = max(0, math.ceil(x + reach * across)), max(0, math.ceil(y + reach * down))
        region = layer.pixels[top:bottom, left:right]
        if not region.size:
            return
        hidden = self._hidden(region, layer)
        if self.is_round:
            columns = (np.arange(region.shape[1], dtype=np.float32) + (left + 0.5 - x)) / across
            rows = (np.arange(region.shape[0], dtype=np.float32) + (top + 0.5 - y)) / down
            shown = ((np.sqrt(rows[:, None] ** 2 + columns**2) - 1) / _FEATHER).clip(0, 1)
            hidden = cv2.blendLinear(region, hidden, shown, 1 - shown)
        region[:] = hidden

    def _hidden(self, region: np.ndarray, layer: Layer) -> np.ndarray:
        if self.method == "fill":
            return np.full_like(region, layer.values((0, 0, 0))[: region[0, 0].size])
        size = region.shape[1::-1]
        few = [max(1, min(_CELLS, int(side / layer.scale) // 4)) for side in size]
        cells = cv2.resize(region, few, interpolation=cv2.INTER_AREA)
        spread = cv2.INTER_CUBIC if self.method == "blur" else cv2.INTER_NEAREST
        return cv2.resize(cells, size, interpolation=spread)


def _continued_past_edges(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """A face that the picture's edge cuts is widest there, so its ellipse must not close yet."""
    size = np.tile(sides(boxes), 2)
    gaps = np.hstack([boxes[:, :2], (width, height) - boxes[:, 2:]])
    return boxes + (np.abs(gaps) <= 1 + 0.03 * size) * size * (-0.5, -0.5, 0.5, 0.5)
