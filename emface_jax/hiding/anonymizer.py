"""Hiding the faces in one image or one file."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from emface_jax.data.images import ImageLike, load_image
from emface_jax.errors import EmfaceError, require_type
from emface_jax.hiding.masks import MARGIN, Mask
from emface_jax.hiding.record import Region, Schedule, as_stored
from emface_jax.hiding.search import search_frames, search_picture, search_pixels
from emface_jax.inference.detector import Detector
from emface_jax.media.clips import Clip, Encoding
from emface_jax.media.paint import Layer
from emface_jax.media.photos import Picture, save_picture
from emface_jax.requirements import needing
from emface_jax.storage.zoo import MOST_ACCURATE

_DOUBTFUL_SHARE = 0.7  # of the threshold: a score above this is shown for review, uncovered


def cautious(detector: Detector, threshold: float | None = None) -> Detector:
    """A detector at a threshold, which by default is its model's low one for anonymising."""
    require_type("the detector", detector, Detector, "a Detector")
    usual = detector.spec.detect.anonymize_threshold
    return detector.with_threshold(usual if threshold is None else threshold)


def _wider(detector: Detector) -> Detector:
    """One that finds the doubtful faces too. They also vote on the sure ones' boxes."""
    return detector.with_threshold(_DOUBTFUL_SHARE * detector.threshold)


@functools.cache
def usual_detector() -> Detector:
    return Detector.load(MOST_ACCURATE)


def anonymize(
    image: ImageLike,
    *,
    detector: Detector | None = None,
    threshold: float | None = None,
    method: str = "blur",
    shape: str = "auto",
    margin: float = MARGIN,
) -> np.ndarray:
    """A copy of an image as an RGB array, with its faces hidden as the command hides them."""
    mask, pixels = Mask(method, shape, margin), load_image(image).copy()
    detector = cautious(detector or usual_detector(), threshold)
    mask.apply([Layer(pixels)], boxes_to_hide(detector, pixels, in_bulk=False))
    return pixels


def boxes_to_hide(detector: Detector, pixels: np.ndarray, in_bulk: bool) -> np.ndarray:
    faces = search_pixels(_wider(detector), [pixels], in_bulk)
    return as_stored(faces.boxes[faces.scores > detector.threshold])


def regions_in(
    source: Picture | Clip, detector: Detector, thorough: bool, in_bulk: bool
) -> list[Region]:
    """The faces above the detector's threshold, and the doubtful ones a little below it."""
    sure, wider = detector.threshold, _wider(detector)
    if isinstance(source, Picture):
        return [
            Region(box=box, score=score, covered=score > sure, doubtful=score <= sure)
            for box, score, _ in search_picture(wider, source, in_bulk)
        ]
    with needing("video", "following faces through frames"):
        from emface_jax.hiding.following import follow  # slow to import

    return follow(search_frames(wider, source.frames(), sure, thorough), sure)


def write_hidden(
    source: Picture | Clip,
    regions: Sequence[Region],
    mask: Mask,
    encoding: Encoding,
    target: Path,
    suffix: str,
) -> None:
    """Write a picture or a clip with its covered regions hidden."""
    schedule = Schedule(regions)
    held = [region for region in regions if region.covered and region.box is not None]

    def paint(number: int, time: float, layers: Sequence[Layer]) -> None:
        if number == 0:
            _require_inside(held, *layers[0].pixels.shape[:2])
        if len(boxes := schedule.boxes_at(time)):
            mask.apply(layers, boxes)

    if isinstance(source, Picture):
        paint(0, 0, [Layer(source.pixels)])
        save_picture(source, target, suffix)
    else:
        source.rewrite(target, paint, encoding)
    for region in schedule.unreached:
        raise EmfaceError(
            f"face {region.id} starts at {region.span[0]} seconds, after the last frame"
        )


def _require_inside(regions: Sequence[Region], height: int, width: int) -> None:
    """A box that a user typed and that covers nothing is a slip, and a face would show."""
    for region in regions:
        assert region.box is not None
        left, top, right, bottom = region.box
        if left > width or top > height or right < 0 or bottom < 0:
            raise EmfaceError(f"face {region.id} lies outside the {width}x{height} picture")
        if region.score is None and max(right, bottom) <= 1:
            raise EmfaceError(f"face {region.id} is given in fractions; give its box in pixels")
