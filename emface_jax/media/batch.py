"""Detecting in many files, with reading and writing beside the network."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from emface_jax.data.images import AnimationError, NotAnImageError, Photo
from emface_jax.errors import EmfaceError
from emface_jax.faces import Faces
from emface_jax.inference.detector import Detector
from emface_jax.media.clips import Encoding
from emface_jax.media.footage import open_clip, track_faces
from emface_jax.media.inputs import Inputs, attempt, failure, require_regular
from emface_jax.media.paint import Layer, outline
from emface_jax.media.photos import output_suffix, read_picture, save_picture
from emface_jax.overlap import overlapped
from emface_jax.storage.outputs import Job, Outputs, PathLike

Record = dict[str, Any]

MOVING = NotAnImageError, AnimationError  # what the image loader says of a video or an animation


class Detected(NamedTuple):
    file: Path
    photo: Photo
    faces: Faces


def detect_photos(
    detector: Detector, inputs: Inputs
) -> Iterator[Detected | tuple[Path, EmfaceError]]:
    """Each photo with its faces, and each other file with its error, in order."""

    def read(file: Path) -> Photo:
        require_regular(file)
        return detector.read(file)

    found = detector.stream(inputs.names, lambda file: attempt(file, read, file))
    for file, photo, faces in with_progress(found, inputs):
        yield Detected(file, photo, faces) if isinstance(photo, Photo) else (file, photo)


def still_photo_error(file: Path, error: EmfaceError) -> EmfaceError:
    """A file's error, for the commands that read no video."""
    return EmfaceError(f"{file}: not a still photo") if isinstance(error, MOVING) else error


def with_progress(results: Iterable[Any], inputs: Inputs) -> Iterator[Any]:
    yield from tqdm(results, total=len(inputs.names), unit="file", disable=None, leave=False)


def detect_files(
    detector: Detector,
    paths: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Generator[Record | EmfaceError]:
    """A record for each photo and each frame of video, and an error for each file that fails.

    `out` gets copies with the faces drawn.
    """
    outputs = None if out is None else Outputs(out, overwrite=overwrite)
    inputs = Inputs(paths, [outputs] if outputs else [])
    marker = _Marker(inputs, outputs) if outputs else None
    yield from inputs.errors
    results = detect_photos(detector, inputs)
    for are_photos, group in itertools.groupby(results, lambda x: isinstance(x, Detected)):
        items: Iterator[Any] = group
        if not are_photos:
            for file, error in items:
                yield from _other_records(detector, file, error, marker)
        else:
            yield from overlapped(marker.photo, items) if marker else map(_photo_record, items)


def _other_records(
    detector: Detector, file: Path, error: EmfaceError, marker: _Marker | None
) -> Iterator[Record | EmfaceError]:
    """For a file that did not load as a photo: its frames' records if it moves, or its error."""
    if not isinstance(error, MOVING):
        yield error
        return
    try:
        yield from _clip_records(detector, file, marker)
    except Exception as other:  # decoders and encoders raise every kind
        yield failure(file, other)


def _record(file: Path, shape: Sequence[int], faces: Faces, **when: float) -> Record:
    faces = faces.rounded()
    return {
        "path": str(file),
        **when,
        "width": shape[1],
        "height": shape[0],
        "boxes": faces.boxes.tolist(),
        "scores": faces.scores.tolist(),
        "landmarks": None if faces.landmarks is None else faces.landmarks.tolist(),
    }


def _photo_record(found: Detected) -> Record:
    return _record(found.file, found.photo.shape, found.faces)


def _clip_records(detector: Detector, file: Path, marker: _Marker | None) -> Iterator[Record]:
    by_time = {}
    for frame, faces, tracks in track_faces(file, detector):
        when = {"frame": frame.number, "time": round(frame.time, 6)}
        yield _record(file, frame.pixels.shape, faces, **when) | {"tracks": tracks}
        if marker and len(faces):
            by_time[frame.time] = faces
    if marker:
        marker.clip(file, by_time)


class _Marker:
    """Writes copies with the faces drawn, unless the same copy is there."""

    def __init__(self, inputs: Inputs, outputs: Outputs) -> None:
        inputs.require_apart_from(outputs)
        self._inputs, self._outputs = inputs, outputs

    def photo(self, found: Detected) -> Record | EmfaceError:
        record = _photo_record(found)
        return attempt(found.file, self._mark_photo, found.file, found.faces, record) or record

    def _mark_photo(self, file: Path, faces: Faces, record: Record) -> None:
        job = Job.of(file, ["marked", record["boxes"], record["landmarks"]])
        if job in self._outputs.made_from(job).values():
            return
        picture = read_picture(file)
        outline([Layer(picture.pixels)], faces.boxes, faces.landmarks)
        suffix = output_suffix(file, picture)
        with self._outputs.writing(self._inputs.output_name(file, suffix), job) as partial:
            save_picture(picture, partial, suffix)

    def clip(self, file: Path, by_time: dict[float, Faces]) -> None:
        def paint(_number: int, time: float, layers: Sequence[Layer]) -> None:
            if faces := by_time.get(time):
                outline(layers, faces.boxes, faces.landmarks)

        job = Job.of(file, ["marked", [(t, faces.boxes.tolist()) for t, faces in by_time.items()]])
        if job not in self._outputs.made_from(job).values():
            clip = open_clip(file)
            with self._outputs.writing(self._inputs.output_name(file, clip.suffix), job) as partial:
                clip.rewrite(partial, paint, Encoding())
