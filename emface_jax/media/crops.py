"""Writing an aligned crop of each face in many photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from emface_jax.errors import EmfaceError
from emface_jax.inference.detector import Detector
from emface_jax.media.alignment import USUAL_SIZE, align, require_landmarks, require_size
from emface_jax.media.batch import Detected, detect_photos, still_photo_error
from emface_jax.media.inputs import Inputs, attempt
from emface_jax.media.photos import Picture, read_picture, save_picture
from emface_jax.overlap import overlapped
from emface_jax.storage.outputs import Job, Outputs, PathLike


def crop_files(
    detector: Detector,
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    size: int = USUAL_SIZE,
    overwrite: bool = False,
) -> Iterator[list[Path] | EmfaceError]:
    """Each photo's crops, best face first, as `a.jpg` gives `a-1.png`, `a-2.png` and so on."""
    require_size(size)
    require_landmarks(detector.spec.model.head.landmarks)
    outputs = Outputs(out, overwrite=overwrite)
    inputs = Inputs(paths, [outputs])

    def write(found: Detected) -> list[Path]:
        file, _, faces = found
        assert faces.landmarks is not None
        job = Job.of(file, ["crops", size, faces.landmarks.tolist()])
        stem = inputs.unique_stem(file)
        names = [f"{stem}-{number}.png" for number in range(1, len(faces) + 1)]
        earlier = outputs.made_from(job)
        if any(earlier.get(name) != job for name in names):
            picture = read_picture(file)
            pixels = picture.on_white()
            for row, name in enumerate(names):
                with outputs.writing(name, job) as partial:
                    crop = align(pixels, faces[row : row + 1], size)[0]
                    save_picture(Picture(crop, picture.profile), partial, ".png")
        for name in earlier.keys() - names:
            if name.startswith(f"{stem}-"):  # a face that these settings no longer find
                outputs.remove(name)
        return [outputs.folder / name for name in names]

    def each(result: Detected | tuple[Path, EmfaceError]) -> list[Path] | EmfaceError:
        if isinstance(result, Detected):
            return attempt(result.file, write, result)
        return still_photo_error(*result)

    yield from inputs.errors
    yield from overlapped(each, detect_photos(detector, inputs))
