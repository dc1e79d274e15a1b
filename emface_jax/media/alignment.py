"""Upright crops of faces, with their landmarks where recognition models expect them."""

import math
import numbers

import cv2
import numpy as np

from emface_jax.data.images import ImageLike, load_image
from emface_jax.errors import EmfaceError, require_type
from emface_jax.faces import Faces

# ArcFace's points, in a crop of 112 pixels.
TEMPLATE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
USUAL_SIZE, _LARGEST_SIZE = 112, 8192


def align(image: ImageLike, faces: Faces, size: int = USUAL_SIZE) -> np.ndarray:
    """A crop of each face, as uint8 RGB [N, size, size, 3]. Beyond the image it is black."""
    require_type("faces", faces, Faces, "what a Detector gives")
    require_size(size)
    require_landmarks(faces.landmarks is not None)
    assert faces.landmarks is not None
    pixels, crops = load_image(image), np.zeros((len(faces), size, size, 3), np.uint8)
    for crop, points in zip(crops, faces.landmarks, strict=True):
        crop[:] = _warped(pixels, similarity(points, TEMPLATE * size / USUAL_SIZE), size)
    return crops


def require_size(size: int) -> None:
    if not isinstance(size, numbers.Integral) or not 1 <= size <= _LARGEST_SIZE:
        raise EmfaceError(
            f"the size must be a whole number from 1 to {_LARGEST_SIZE}, not {size!r}"
        )


def require_landmarks(present: bool) -> None:
    if not present:
        raise EmfaceError("aligning needs landmarks, and this model gives none; emface_small does")


def similarity(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The turn, scale and shift [2, 3] that bring points nearest to their targets."""
    ours, theirs = points.astype(float) @ (1, 1j), targets @ (1, 1j)
    spread = ours - ours.mean()
    if not np.isfinite(ours).all() or np.abs(spread).max() < 1e-3:
        raise EmfaceError("a face's landmarks are not finite, or all lie in one place")
    factor = np.vdot(spread, theirs - theirs.mean()) / np.vdot(spread, spread)
    shift = theirs.mean() - factor * ours.mean()
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    )


def _warped(pixels: np.ndarray, matrix: np.ndarray, size: int) -> np.ndarray:
    """Where the crop shrinks its part of the image, that part is averaged down first."""
    scale = math.hypot(*matrix[:, 0])
    corners = np.array([[0, 0, 1], [size, 0, 1], [0, size, 1], [size, size, 1]])
    source = corners @ cv2.invertAffineTransform(matrix).T
    extent, spare = pixels.shape[1::-1], 2 + 2 / scale
    start = np.clip(source.min(axis=0) - spare, 0, extent).astype(int)
    stop = np.clip(source.max(axis=0) + spare, 0, extent).astype(int)
    part = pixels[start[1] : stop[1], start[0] : stop[0]]
    if not part.size:
        return np.zeros((size, size, 3), np.uint8)
    step = np.ones(2)
    if scale < 1:
        fewer = np.ceil((stop - start) * scale).astype(int)
        part, step = (
            cv2.resize(part, fewer.tolist(), interpolation=cv2.INTER_AREA),
            (stop - start) / fewer,
        )
    linear = matrix[:, :2]
    shift = linear @ (start + (step - 1) / 2) + matrix[:, 2]  # the part's first pixel's centre
    return cv2.warpAffine(part, np.column_stack([linear * step, shift]), (size, size))
