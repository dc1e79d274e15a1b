"""Looking for faces more cautiously than `detect` does, since a miss here is a leak."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from emface_jax.boxes import centres, size_of
from emface_jax.data.images import Photo
from emface_jax.faces import Faces, scaling
from emface_jax.inference.detector import Detector
from emface_jax.inference.nms import suppress
from emface_jax.inference.passes import easy_face_size, largest_scale
from emface_jax.media.clips import Frame
from emface_jax.media.cuts import with_cuts
from emface_jax.media.photos import Picture
from emface_jax.overlap import overlapped
from emface_jax.pixels import turned

_DARK, _LEVELLED = 48, 170  # a picture with three quarters under the first is raised to the second
_MOST_GAIN = 64
_VOTE_POWER = 4  # of a score: one clear face says more about which way is up than many faint ones

# A video is searched at full size only so often. The frames between are searched when shrunk, and
# at full size around the small faces that the full searches on either side found.
_FULL_SECONDS, _MOST_BETWEEN = 0.4, 23
_SHRUNKEN_PIXELS = 640 * 360
_SMALL_FACE = 5 / 3  # times the smallest anchor, in the shrunken frame
_WINDOW_CELL, _WINDOW_REACH = 32, 3  # a window reaches this many cells from its face
_MOST_WINDOWED = 0.5  # of a frame; beyond this, all of it is searched


def levelled(pixels: np.ndarray) -> np.ndarray | None:
    """A dark picture as someone who wants to see into it would brighten it, or else None."""
    step = max(1, math.isqrt(pixels.size // 30_000))
    level = float(np.percentile(pixels[::step, ::step].max(axis=2), 75))
    if level >= _DARK:
        return None
    return cv2.convertScaleAbs(pixels, alpha=min(_LEVELLED / max(level, 1), _MOST_GAIN))


def quarters_to_upright(faces: Faces) -> int:
    """The anticlockwise turns that would stand most of the faces up, by their landmarks."""
    if faces.landmarks is None:
        return 0
    right, down = (faces.landmarks[:, 3:] - faces.landmarks[:, :2]).mean(axis=1).T  # eyes to mouth
    quarters = np.round(np.arctan2(-right, down) / (np.pi / 2)).astype(int) % 4
    return int(np.bincount(quarters, faces.scores**_VOTE_POWER, minlength=4).argmax())


def search_pixels(detector: Detector, versions: list[np.ndarray], in_bulk: bool) -> Faces:
    """The faces in any version of one picture, and in each dark one when it is brightened.

    Faint faces are found best upright. So a picture that lies on its side or its head is searched
    both as it is and stood up.
    """
    versions = versions + [pixels for pixels in map(levelled, versions) if pixels is not None]
    faces = _merged(detector, detector.find(list(map(Photo.of, versions)), in_bulk))
    if not (quarters := quarters_to_upright(faces)):
        return faces
    upright = [Photo.of(turned(pixels, quarters)) for pixels in versions]
    more = [each.turned(-quarters, *upright[0].shape) for each in detector.find(upright, in_bulk)]
    return _merged(detector, [faces, *more])


def search_picture(detector: Detector, picture: Picture, in_bulk: bool) -> Faces:
    """Colours under a nearly clear pixel are there for anyone to see, so they are searched too."""
    beneath = [np.ascontiguousarray(picture.pixels[..., :3])] if picture.transparent else []
    faces = search_pixels(detector, [picture.on_white(), *beneath], in_bulk)
    return faces.select(np.array([not _is_blank(picture.pixels, box) for box in faces.boxes], bool))


def _is_blank(pixels: np.ndarray, box: np.ndarray) -> bool:
    """Whether a box holds one colour alone. The network can take a dark blank for a dim face."""
    left, top, right, bottom = box.clip(0).astype(int)
    region = pixels[top : bottom + 1, left : right + 1]
    return bool((region == region[:1, :1]).all())


def _merged(detector: Detector, parts: list[Faces]) -> Faces:
    if len(parts) == 1:
        return parts[0]
    return suppress(Faces.joined(parts), detector.spec.detect.nms_iou)


def search_frames(
    detector: Detector, frames: Iterable[Frame], sure_score: float, thorough: bool
) -> Iterator[tuple[Frame, bool, Faces]]:
    """Each frame, whether it starts a shot, and its faces. `thorough` searches all at full size."""
    in_bulk, workers = detector.runtime.workers > 1, detector.runtime.workers
    earlier = Faces.empty()
    for stretch in _stretches(with_cuts(frames)):
        *between, (last, cut) = stretch
        later = search_pixels(detector, [last.pixels], in_bulk=False)
        known = Faces.joined([earlier, later])
        plan = _Between(
            detector, last.pixels.shape, known.boxes[known.scores > sure_score], thorough
        )
        found = overlapped(lambda item, p=plan: p.search(item[0].pixels, in_bulk), between, workers)  # type: ignore[misc]
        yield from ((*item, faces) for item, faces in zip(between, found, strict=True))
        yield last, cut, later
        earlier = later


def _stretches(frames: Iterable[tuple[Frame, bool]]) -> Iterator[list[tuple[Frame, bool]]]:
    """Runs of frames whose last is searched at full size, as are each shot's first and last."""
    stretch: list[tuple[Frame, bool]] = []
    searched_at, shape = -math.inf, None
    for frame, cut in frames:
        changed, shape = cut or frame.pixels.shape != shape, frame.pixels.shape
        if changed and stretch:
            yield stretch
            stretch = []
        stretch.append((frame, cut))
        if (
            changed
            or frame.time - searched_at > _FULL_SECONDS - 1e-3
            or len(stretch) > _MOST_BETWEEN
        ):
            yield stretch
            stretch, searched_at = [], frame.time
    if stretch:
        yield stretch


class _Between:
    """How the frames between two full searches are searched."""

    def __init__(
        self, detector: Detector, shape: tuple[int, ...], known: np.ndarray, thorough: bool
    ) -> None:
        height, width = shape[:2]
        scale = math.sqrt(_SHRUNKEN_PIXELS / (height * width))
        self._small = _SMALL_FACE * detector.spec.model.anchors.sizes[0] / scale
        self._windows = _windows(known[size_of(known) < self._small], height, width)
        area = sum((right - left) * (bottom - top) for left, top, right, bottom in self._windows)
        cheap = scale**2 > _MOST_WINDOWED * largest_scale(detector.spec, detector.min_face) ** 2
        self._whole = self._shrunken = detector
        if (
            thorough
            or cheap
            or detector.runtime.batch > 1
            or area > _MOST_WINDOWED * height * width
        ):
            self._windows = []
        else:
            min_face = easy_face_size(detector.spec) / scale
            self._shrunken = dataclasses.replace(detector, min_face=min_face)

    def search(self, pixels: np.ndarray, in_bulk: bool) -> Faces:
        parts = [search_pixels(self._shrunken, [pixels], in_bulk)]
        one_pass = dataclasses.replace(self._whole, protocol="original")
        for left, top, right, bottom in self._windows:
            faces = search_pixels(one_pass, [pixels[top:bottom, left:right]], in_bulk)
            faces = faces.select(size_of(faces.boxes) < 1.5 * self._small)
            parts.append(faces.transformed(scaling(1, 1, (left, top))))
        return _merged(self._whole, parts)


def _windows(faces: np.ndarray, height: int, width: int) -> list[tuple[int, int, int, int]]:
    """Boxes around some faces, with those that touch joined."""
    cells = np.zeros((height // _WINDOW_CELL + 1, width // _WINDOW_CELL + 1), np.uint8)
    columns, rows = (centres(faces) // _WINDOW_CELL).astype(int).T
    cells[rows.clip(0, len(cells) - 1), columns.clip(0, cells.shape[1] - 1)] = 1
    near = cv2.dilate(cells, np.ones((2 * _WINDOW_REACH + 1,) * 2, np.uint8))
    joined = cv2.connectedComponentsWithStats(near)[2][1:, :4] * _WINDOW_CELL
    return [(x, y, min(x + w, width), min(y + h, height)) for x, y, w, h in joined.tolist()]
