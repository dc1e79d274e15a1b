"""Prediction files: for each image a text file of its name, a count and rows `x y w h score`."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from emface_jax.boxes import from_xywh, to_xywh
from emface_jax.data.image_folder import FileIndex, caseless
from emface_jax.data.text import parse_rows, read_lines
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
        name: f"{path if stems[caseless(str(path.with_suffix('')))] > 1 else path.with_suffix('')}.txt"
        for name, path in inside.items()
    }


def read_prediction_file(path: Path) -> Faces:
    lines = read_lines(path)
    if len(lines) < 2:
        raise EmfaceError(f"{path}, line {len(lines) + 1}: expected a name and then a count")
    rows = parse_rows(path, counted_rows(path, lines[1], lines[2:]), "x y w h score")
    return Faces.joined([Faces(from_xywh(rows), rows[:, 4])])


def read_predictions(folder: Path, images: Iterable[str]) -> tuple[dict[str, Faces], list[str]]:
    """Every image's detections, and the files that are missing and so count as none."""
    if not folder.is_dir():
        raise EmfaceError(f"the predictions' folder {folder} does not exist")
    index, found, missing = FileIndex(folder), {}, []
    for image, name in file_names(images).items():
        path = index.find(name)
        found[image] = read_prediction_file(path) if path else Faces.empty()
        if not path:
            missing.append(name)
    if len(missing) == len(found):
        raise EmfaceError(f"{folder} has no prediction files for this split, such as {missing[0]}")
    if missing:
        log.warning(
            "%d of %d prediction files are missing and count as no detections, such as %s",
            *(len(missing), len(found), missing[0]),
        )
    return found, missing


def write_predictions(folder: Path, found: Mapping[str, Faces], images: Iterable[str]) -> None:
    """Write the files of the images in `found`, and remove older ones of the split's others."""
    for image, name in file_names(images).items():
        path = folder / name
        if image not in found:
            path.unlink(missing_ok=True)
            continue
        faces = found[image]
        rows = zip(to_xywh(faces.boxes).tolist(), faces.scores.tolist(), strict=True)
        lines = [PurePosixPath(image).stem, str(len(faces))]
        lines += [f"{x:.2f} {y:.2f} {w:.2f} {h:.2f} {score:.6f}" for (x, y, w, h), score in rows]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
