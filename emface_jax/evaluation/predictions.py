"""Prediction files: for each image a text file of its name, a count and rows `x y w h score`."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from emface_jax.boxes import from_xywh, to_xywh
from emface_jax.data.image_folder import FileIndex, caseless
from emface_jax.data.text import parse_rows, read_lines, require_pixels
from emface_jax.data.wider_format import counted_rows
from emface_jax.errors import EmfaceError
from emface_jax.faces import Faces

log = logging.getLogger(__name__)


def file_names(images: Iterable[str]) -> dict[str, str]:
    """Each image's file inside the folder. Images that differ only in their suffix keep it."""
    inside = {
        name: PurePosixPath(
            *(part.strip("/:.") or "_" for part in PurePosixPath(name).parent.parts)
        )
        / PurePosixPath(name).name
        for name in images
    }
    stems = Counter(caseless(str(path.with_suffix(""))) for path in inside.values())
    return {
        name: f"{path if stems[caseless(str(stem))] > 1 else stem}.txt"
        for name, path in inside.items()
        for stem in [path.with_suffix("")]
    }


def read_prediction_file(path: Path) -> Faces:
    lines = read_lines(path)
    if len(lines) < 2:
        raise EmfaceError(f"{path}, line {len(lines) + 1}: expected a name and then a count")
    rows = parse_rows(path, counted_rows(path, lines[1], lines[2:]), "x y w h score")
    return Faces.joined([Faces(from_xywh(rows), rows[:, 4])])


def find_files(folder: Path, images: Iterable[str]) -> dict[str, Path]:
    """The prediction files that a folder has for some images."""
    if not folder.is_dir():
        raise EmfaceError(f"the predictions' folder {folder} does not exist")
    index, names = FileIndex(folder), file_names(images)
    files = {image: path for image, name in names.items() if (path := index.find(name))}
    if not files:
        first = next(iter(names.values()))
        raise EmfaceError(f"{folder} has no prediction files for this split, such as {first}")
    return files


def read_predictions(
    files: Mapping[str, Path], images: Sequence[str]
) -> tuple[dict[str, Faces], int]:
    """Every image's detections, and how many files are missing and so count as none."""
    found = {x: read_prediction_file(files[x]) if x in files else Faces.empty() for x in images}
    require_pixels(next(iter(files.values())), [faces.boxes for faces in found.values()])
    if missing := [image for image in images if image not in files]:
        log.warning(
            "%d of %d prediction files are missing and count as no detections, such as that of %s",
            *(len(missing), len(found), missing[0]),
        )
    return found, len(missing)


def format_prediction(image: str, faces: Faces) -> str:
    rows = zip(to_xywh(faces.boxes).tolist(), faces.scores.tolist(), strict=True)
    lines = [PurePosixPath(image).stem, str(len(faces))]
    lines += [f"{x:.2f} {y:.2f} {w:.2f} {h:.2f} {score:.6f}" for (x, y, w, h), score in rows]
    return "\n".join(lines) + "\n"
