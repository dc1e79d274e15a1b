"""Making a dataset of photos, with a model's boxes as a first draft of the labels."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from emface_jax.data.coco import format_coco
from emface_jax.data.examples import Example
from emface_jax.data.images import is_turned, open_image
from emface_jax.data.yolo import format_yolo
from emface_jax.errors import EmfaceError, require_choice
from emface_jax.faces import Labels
from emface_jax.inference.detector import Detector
from emface_jax.media.batch import Detected, detect_photos, still_photo_error
from emface_jax.media.inputs import Inputs, attempt
from emface_jax.media.photos import Picture, read_picture, save_picture
from emface_jax.overlap import overlapped
from emface_jax.storage.outputs import Job, Outputs, PathLike, digest_of

FORMS = ("coco", "yolo")
_COPIED = {"JPEG": ".jpg", "PNG": ".png"}  # what every labelling tool shows as we do
_COCO_FILE, _YOLO_FILES = "annotations/instances_train.json", ("train.txt", "data.yaml")


def label_files(
    detector: Detector,
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    form: str,
    model_name: str,
    overwrite: bool = False,
) -> Iterator[Example | EmfaceError]:
    """Write a dataset under `out`, and give each photo's labels or its error."""
    require_choice("the format", form, FORMS)
    outputs = Outputs(out, overwrite=overwrite)
    inputs = Inputs(paths, [outputs])
    # Corrected labels must not be lost, and a list of other photos must not be replaced either.
    whole = Job.of(
        inputs.root,
        form,
        content=digest_of(
            [(name, file.stat().st_size) for file, name in inputs.names.items() if file.exists()]
        ),
    )
    lists, others = ([_COCO_FILE], _YOLO_FILES) if form == "coco" else (_YOLO_FILES, [_COCO_FILE])
    for name in lists:
        outputs.check(name, whole)
    if any((outputs.folder / name).exists() for name in others):
        raise EmfaceError(f"{out} holds a dataset in another format; pick another --out")

    def add(found: Detected) -> Example:
        job, stem = Job.of(found.file, "dataset"), inputs.unique_stem(found.file)
        name = _place_image(found.file, stem, outputs, job)
        example = Example(name, Labels.of(found.faces.boxes), size=found.photo.shape[::-1])
        if form == "yolo":
            outputs.write(f"labels/train/{stem}.txt", format_yolo(example), job)
        return example

    def each(result: Detected | tuple[Path, EmfaceError]) -> Example | EmfaceError:
        if isinstance(result, Detected):
            return attempt(result.file, add, result)
        return still_photo_error(*result)

    yield from inputs.errors
    examples = []
    for result in overlapped(each, detect_photos(detector, inputs)):
        examples += [result] if isinstance(result, Example) else []
        yield result
    note = f"Model-labelled by {model_name} at a threshold of {detector.threshold}; not checked."
    if examples and form == "coco":
        outputs.write(_COCO_FILE, format_coco(examples, note), whole)
    elif examples:
        outputs.write("train.txt", "".join(f"./images/train/{e.name}\n" for e in examples), whole)
        fields = f"# {json.dumps(note)[1:-1]}\ntrain: train.txt\nnames:\n  0: face\n"
        outputs.write("data.yaml", fields, whole)


def _place_image(file: Path, stem: str, outputs: Outputs, job: Job) -> str:
    """Copy a plain JPEG or PNG. Tools differ over turned photos, so any other is saved upright."""
    with open_image(file) as image:
        plain = image.mode in ("RGB", "L") and not is_turned(image)
        copied = _COPIED.get(str(image.format)) if plain else None
    suffix = copied or ".jpg"
    place = f"images/train/{stem}{suffix}"
    if outputs.job_of(place) != job:
        with outputs.writing(place, job) as partial:
            if copied:
                shutil.copyfile(file, partial)
            else:
                picture = read_picture(file)
                save_picture(Picture(picture.on_white(), picture.profile), partial, suffix)
    return stem + suffix
