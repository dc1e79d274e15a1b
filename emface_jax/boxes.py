"""Box geometry on NumPy or JAX arrays. Boxes are `x1, y1, x2, y2` in pixels, in the last axis."""

from typing import Any

Array = Any  # a NumPy or a JAX array: naming the second would import JAX

CENTRE_VARIANCE = 0.1
SIZE_VARIANCE = 0.2
MAX_LOG_GROWTH = 8.0  # keeps exp() finite on an untrained network's offsets
_TINY = 1e-9


def _join(first: Array, second: Array) -> Array:
    return first.__array_namespace__().concat([first, second], axis=-1)


def from_xywh(rows: Array) -> Array:
    """Boxes from rows of left, top, width, height."""
    return _join(rows[..., :2], rows[..., :2] + rows[..., 2:4])


def to_xywh(boxes: Array) -> Array:
    """Rows of left, top, width, height."""
    return _join(boxes[..., :2], sides(boxes))


def from_centres(middle: Array, size: Array) -> Array:
    """Boxes from centres [..., 2] and widths and heights [..., 2]."""
    return _join(middle - size / 2, middle + size / 2)


def centres(boxes: Array) -> Array:
    """Centre x and y, [..., 2]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Array) -> Array:
    """Width and height, [..., 2]."""
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Array) -> Array:
    """Area, which is 0 for a box that is inside out."""
    size = boxes.__array_namespace__().maximum(sides(boxes), 0)
    return size[..., 0] * size[..., 1]


def clip(boxes: Array, height: float, width: float) -> Array:
    """The part of each box that lies inside an image."""
    xp = boxes.__array_namespace__()
    return xp.minimum(xp.maximum(boxes, 0), xp.asarray([width, height] * 2, dtype=boxes.dtype))


def intersection(a: Array, b: Array) -> Array:
    """Shared area of boxes whose leading axes broadcast."""
    xp = a.__array_namespace__()
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return xp.maximum(width, 0) * xp.maximum(height, 0)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union. `iou(a[:, None], b)` gives every pair."""
    shared = intersection(a, b)
    return shared / a.__array_namespace__().maximum(area(a) + area(b) - shared, _TINY)


def encode(boxes: Array, anchors: Array) -> Array:
    """The offsets that move each anchor onto its box."""
    xp = boxes.__array_namespace__()
    shift = (centres(boxes) - centres(anchors)) / sides(anchors)
    growth = xp.log(xp.maximum(sides(boxes) / sides(anchors), _TINY))
    return _join(shift / CENTRE_VARIANCE, growth / SIZE_VARIANCE)


def size_of(boxes: Array) -> Array:
    """A face's size: the root of its box's area."""
    return boxes.__array_namespace__().sqrt(area(boxes))


def decode_points(offsets: Array, anchors: Array) -> Array:
    """Landmarks [..., 5, 2] from their offsets [..., 10], which are like a box centre's."""
    offsets = offsets.reshape(*offsets.shape[:-1], offsets.shape[-1] // 2, 2)
    return centres(anchors)[..., None, :] + CENTRE_VARIANCE * offsets * sides(anchors)[..., None, :]


def decode(offsets: Array, anchors: Array) -> Array:
    """The inverse of `encode`."""
    xp = offsets.__array_namespace__()
    size = sides(anchors)
    growth = xp.exp(xp.minimum(SIZE_VARIANCE * offsets[..., 2:], MAX_LOG_GROWTH))
    return from_centres(centres(anchors) + CENTRE_VARIANCE * offsets[..., :2] * size, size * growth)
