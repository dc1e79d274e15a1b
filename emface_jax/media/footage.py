"""A video's frames and its faces' tracks."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from emface_jax.data.images import NotAnImageError, Photo, open_image
from emface_jax.errors import require_type
from emface_jax.faces import Faces
from emface_jax.inference.detector import Detector
from emface_jax.media.animations import Animation
from emface_jax.media.clips import Clip, Frame
from emface_jax.media.cuts import with_cuts
from emface_jax.requirements import needing


class TrackedFrame(NamedTuple):
    frame: Frame
    faces: Faces
    tracks: list[int]  # an ID for each face, which stays while it is surely the same person


def open_clip(path: str | os.PathLike[str]) -> Clip:
    require_type("a video", path, str | os.PathLike, "a path")
    try:
        with open_image(path):
            pass
    except NotAnImageError:
        with needing("video", f"{path} is no image, and reading it as a video"):
            from emface_jax.media.videos import Video  # slow to import

        return Video(Path(path))
    return Animation(Path(path))


def video_frames(path: str | os.PathLike[str]) -> Iterator[Frame]:
    """The frames of a video or an animated image: each one's number, time and upright RGB."""
    return open_clip(path).frames()


def track_faces(
    path: str | os.PathLike[str], detector: Detector | None = None
) -> Iterator[TrackedFrame]:
    """Each frame of a video or an animated image, with its faces and their tracks."""
    frames = video_frames(path)
    with needing("video", f"following the faces in {path}"):
        from emface_jax.media.tracking import Tracker  # slow to import

    detector = detector or Detector.load()
    tracker = Tracker(detector.threshold)
    found = detector.stream(with_cuts(frames), lambda x: Photo.of(x[0].pixels))
    for (frame, cut), _, faces in found:
        yield TrackedFrame(frame, faces, [link.track for link in tracker.update(frame, faces, cut)])
