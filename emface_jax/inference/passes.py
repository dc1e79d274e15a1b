"""The sizes at which the network sees an image, for each protocol."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from emface_jax.boxes import area, clip
from emface_jax.inference.faces import Faces
from emface_jax.spec import DetectSpec

_MULTISCALE = {0.5: (30, math.inf), 1: (0, math.inf), 1.5: (0, 100), 2: (0, 100)}


class Pass(NamedTuple):
    """One view of an image, and the sizes of the faces that it is trusted with."""

    scale: float
    smallest: float = 0  # the root of a box's area, in the image's own pixels
    largest: float = math.inf
    flip: bool = False

    def to_image(self, faces: Faces, view: tuple[int, ...], image: tuple[int, ...]) -> Faces:
        """Move faces from a view of that shape into the image."""
        (height, width), boxes = image[:2], faces.boxes
        boxes = boxes * np.array([width / view[1], height / view[0]] * 2, np.float32)
        if self.flip:
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        return Faces(clip(boxes, height, width), faces.scores)

    def trusts(self, faces: Faces) -> np.ndarray:
        size = np.sqrt(area(faces.boxes))
        return (size > self.smallest) & (size <= self.largest)


def plan_passes(spec: DetectSpec, protocol: str, height: int, width: int) -> list[Pass]:
    if protocol == "original":
        return [Pass(1)]
    if protocol == "640":
        return [Pass(640 / max(height, width))]
    if protocol == "multiscale":
        return [Pass(s, *sizes, flip) for s, sizes in _MULTISCALE.items() for flip in (False, True)]
    scales = [1.0]
    while max(height, width) * scales[-1] > spec.pass_fit:
        scales.append(scales[-1] / spec.pass_step)
    least, most = spec.pass_faces
    return [
        Pass(s, least / s if s < 1 else 0, most / s if s > scales[-1] else math.inf) for s in scales
    ]


def views(image: np.ndarray, passes: list[Pass]) -> Iterator[np.ndarray]:
    """What each pass sees. Shrinking starts from the smallest earlier view that is large enough."""
    height, width = image.shape[:2]
    made = {1.0: np.ascontiguousarray(image)}
    for scale, _, _, flip in passes:
        if scale not in made:
            size = max(1, round(width * scale)), max(1, round(height * scale))
            source = made[min((s for s in made if scale < s <= 1), default=1)]
            made[scale] = _resized(source, size)
        yield cv2.flip(made[scale], 1) if flip else made[scale]


def _resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # Area averaging is quick only at exactly a half, and bilinear does not alias above that.
    while image.shape[1] >= 3 * size[0] and image.shape[0] >= 3 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    aliases = image.shape[1] > 2 * size[0] + 1 or image.shape[0] > 2 * size[1] + 1
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if aliases else cv2.INTER_LINEAR)
