"""COCO JSON annotations."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emface_jax.boxes import from_xywh
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.text import clean_name, read_text
from emface_jax.errors import EmfaceError
from emface_jax.faces import Labels


def face_class(used: Mapping[str, str], category: str, origin: Path) -> str | None:
    """The id of the face class, among the `used` ids and their names."""
    if not used or (len(used) == 1 and not category):
        return next(iter(used), None)
    wanted = {category.casefold()} if category else {"face", "faces"}
    for key, name in used.items():
        if {key, name.strip().casefold()} & wanted:
            return key
    classes = ", ".join(f"{key} {name}".strip() for key, name in sorted(used.items())[:20])
    raise EmfaceError(f"{origin}: set data.category to the class of faces, among: {classes}")


def read_coco(path: Path, category: str) -> Dataset:
    """Read a COCO file. Boxes with `iscrowd` or `ignore` are neither faces nor background."""
    try:
        return _parse(path, json.loads(read_text(path)), category)
    except json.JSONDecodeError as error:
        raise EmfaceError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from error
    except KeyError as error:
        raise EmfaceError(f"{path}: not COCO JSON: an entry has no {error}") from error
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise EmfaceError(f"{path}: not COCO JSON: {error}") from error


def _parse(path: Path, coco: Any, category: str) -> Dataset:
    names = {str(entry["id"]): str(entry["name"]) for entry in coco.get("categories", [])}
    classes = [str(entry.get("category_id")) for entry in coco["annotations"]]
    face = face_class({key: names.get(key, "") for key in classes}, category, path)
    files = {str(image["id"]): clean_name(image["file_name"]) for image in coco["images"]}
    if len(set(files.values())) != len(coco["images"]):
        raise EmfaceError(f"{path}: two images have the same id or the same file_name")
    rows: dict[str, list[list[float]]] = {key: [] for key in files}
    skipped: Counter[str] = Counter()
    for index, (entry, kind) in enumerate(zip(coco["annotations"], classes, strict=True)):
        if kind != face:
            skipped["boxes of other classes"] += 1
            continue
        where = f"{path}, annotations[{index}]"
        if str(entry["image_id"]) not in rows:
            raise EmfaceError(f"{where}: no image has the id {entry['image_id']!r}")
        box = np.array(entry["bbox"], float)
        if box.shape != (4,) or not np.isfinite(box).all():
            raise EmfaceError(f"{where}: expected a bbox of x, y, w, h, not {entry['bbox']}")
        ignore = any(int(entry.get(flag) or 0) for flag in ("iscrowd", "ignore"))
        rows[str(entry["image_id"])].append([*box, ignore])
    examples = []
    for image, (key, name) in zip(coco["images"], files.items(), strict=True):
        size = int(image.get("width") or 0), int(image.get("height") or 0)
        table = np.array(rows[key]).reshape(-1, 5)
        boxes = from_xywh(table).astype(np.float32)
        examples.append(
            Example(name, Labels(boxes, table[:, 4] != 0), size=size if all(size) else None)
        )
    return Dataset(str(path), examples, skipped)
