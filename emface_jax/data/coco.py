"""COCO JSON annotations."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emface_jax.boxes import from_xywh, to_xywh
from emface_jax.data.classes import class_key, face_class
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.text import are_fractions, clean_name, read_text
from emface_jax.errors import EmfaceError
from emface_jax.faces import LANDMARKS, Labels, scaling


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
    classes = [class_key(entry.get("category_id")) for entry in coco["annotations"]]
    categories = coco.get("categories") or []
    # Roboflow lists the dataset's own title as a class, with the real ones under it.
    titles = {
        entry.get("supercategory")
        for entry in categories
        if entry.get("supercategory") != entry["name"]
    }
    names = {
        class_key(entry["id"]): str(entry["name"])
        for entry in categories
        if entry["name"] not in titles or class_key(entry["id"]) in classes
    }
    face = face_class(set(classes), names, category, path)
    images = {class_key(image["id"]): image for image in coco["images"]}
    if len({clean_name(image["file_name"]) for image in images.values()}) != len(coco["images"]):
        raise EmfaceError(f"{path}: two images have the same id or the same file_name")
    rows: dict[str, list[list[float]]] = {key: [] for key in images}
    skipped: Counter[str] = Counter()
    for index, (entry, kind) in enumerate(zip(coco["annotations"], classes, strict=True)):
        where = f"{path}, annotations[{index}]"
        if kind != face:
            skipped["boxes of other classes"] += 1
        elif class_key(entry["image_id"]) not in rows:
            raise EmfaceError(f"{where}: no image has the id {entry['image_id']!r}")
        else:
            rows[class_key(entry["image_id"])].append(_row(entry, where))
    tables = [np.reshape(each, (-1, 5 + 2 * LANDMARKS)) for each in rows.values()]
    fractions = are_fractions([table[:, :4] for table in tables])
    examples = []
    for image, table in zip(images.values(), tables, strict=True):
        size = int(float(image.get("width") or 0)), int(float(image.get("height") or 0))
        points = table[:, 5:].reshape(-1, LANDMARKS, 2).astype(np.float32)
        labels = Labels(from_xywh(table).astype(np.float32), table[:, 4] != 0, points)
        if fractions and len(labels):
            if not all(size):
                raise EmfaceError(
                    f"{path}: the boxes are fractions, but {image['file_name']} has no size"
                )
            scaled = labels.transformed(scaling(*size))
            in_pixels = (points > 2).any()
            labels = scaled.replace(
                boxes=scaled.boxes.round(2), landmarks=points if in_pixels else scaled.landmarks
            )
        examples.append(
            Example(clean_name(image["file_name"]), labels, size=size if all(size) else None)
        )
    return Dataset(str(path), examples, skipped)


def _row(entry: Any, where: str) -> list[float]:
    """A box, whether it is ignored, and five points. An outline stands in for a missing box."""
    box = np.array(entry.get("bbox") or [], float)
    if not box.size and isinstance(entry.get("segmentation"), list) and entry["segmentation"]:
        outline = np.hstack(entry["segmentation"]).reshape(-1, 2)
        box = np.concatenate([outline.min(axis=0), np.ptp(outline, axis=0)])
    if box.shape != (4,) or not (np.abs(box) < 1e15).all():
        raise EmfaceError(f"{where}: expected a bbox of x, y, w, h, not {entry.get('bbox')}")
    ignore = any(int(entry.get(flag) or 0) for flag in ("iscrowd", "ignore"))
    points = np.array(entry.get("keypoints") or [], float)
    points = points.reshape(-1, 3) if points.size == 3 * LANDMARKS else np.zeros((LANDMARKS, 3))
    return [*box, ignore, *np.where(points[:, 2:] > 0, points[:, :2], np.nan).ravel()]


def format_coco(examples: Sequence[Example], description: str) -> str:
    """The boxes of examples that state their size, as `read_coco` and CVAT read them."""
    images, annotations = [], list[dict[str, Any]]()
    for number, example in enumerate(examples, 1):
        assert example.size is not None
        width, height = example.size
        images.append({"id": number, "file_name": example.name, "width": width, "height": height})
        for box in to_xywh(example.boxes.astype(float)).round(2).tolist():
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": 1, "bbox": box}
                | {"area": round(box[2] * box[3], 2), "segmentation": [], "iscrowd": 0}
            )
    categories = [{"id": 1, "name": "face", "supercategory": ""}]
    head = {"info": {"description": description}, "licenses": [], "categories": categories}
    return json.dumps(head | {"images": images, "annotations": annotations})
