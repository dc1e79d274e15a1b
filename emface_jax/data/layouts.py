"""The folders that datasets come in. Each layout gives a reader for each split that it finds."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from emface_jax.data import retinaface, wider
from emface_jax.data.classes import class_key
from emface_jax.data.coco import read_coco
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.image_folder import attach_images
from emface_jax.data.text import read_lines, read_text
from emface_jax.data.wider_format import read_annotations, read_file_list
from emface_jax.data.yolo import Description, is_image_list, locate, read_yolo
from emface_jax.errors import EmfaceError, first_line

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
_SPLIT_NAME = re.compile(r"(train|val|test)(?:ing|id|idation)?[\d_-]*(?:(?<=[\d_-]).*)?")

Reader = Callable[[], Dataset]
_Found = Iterator[tuple[str, Reader]]


def find_splits(root: Path, category: str) -> dict[str, Reader]:
    """A reader for each split, or for `UNSPLIT`. The first layout that has a split gives it."""
    readers: dict[str, Reader] = {}
    for layout in _official, _described_yolo, _yolo_folders, _coco, _text_files:
        for split, reader in layout(root, category):
            readers.setdefault(split, reader)
        if {"train", "val"} <= readers.keys() and layout is _official:
            break  # and the many other files of such a folder need not be looked at
    return readers


def _split_of(name: str) -> str | None:
    """The split that a name such as `Train`, `valid` or `val2017` stands for."""
    found = _SPLIT_NAME.fullmatch(name.lower())
    return found[1] if found else None


def _by_split(paths: Iterator[Path], name: Callable[[Path], str]) -> list[tuple[str, Path]]:
    """Those of some paths that are named for a split, with the plainest names first."""
    named = sorted(paths, key=lambda path: (len(name(path)), path))
    return [(split, path) for path in named if (split := _split_of(name(path)))]


def _image_folders(root: Path, name: str) -> list[Path]:
    return [
        root / "images" / name,
        root / name / "images",
        root / name,
        root / "images",
        root / "data",
        root,
    ]


def _listed(path: Path, read: Callable[[Path], list[Example]], folders: Sequence[Path]) -> Reader:
    return lambda: Dataset(str(path), attach_images(read(path), folders))


def is_ufdd(origin: Path) -> bool:
    return origin.parent.name == "UFDD_split"


def _official(root: Path, _category: str) -> _Found:
    """WIDER FACE, UFDD, and RetinaFace's labels."""
    for split in SPLITS:
        images = wider.image_folder(root, split)
        if (path := wider.annotation_file(root, split)).is_file():
            yield (
                split,
                _listed(path, read_file_list if split == "test" else read_annotations, [images]),
            )
        for folder in root, root / "UFDD-annotationfile":
            if (path := folder / "UFDD_split" / f"UFDD_{split}_bbx_gt.txt").is_file():
                read = functools.partial(read_annotations, flags=False)
                yield split, _listed(path, read, [root / f"UFDD_{split}" / "images"])
        for path in retinaface.label_file(root, split), root / split / "label.txt":
            if path.is_file():
                yield (
                    split,
                    _listed(path, retinaface.read_labels, [images, *_image_folders(root, split)]),
                )
    if (path := root / "label.txt").is_file():
        yield UNSPLIT, _listed(path, retinaface.read_labels, _image_folders(root, "images"))


def _yaml(root: Path) -> tuple[Path, dict[str, Any]]:
    for path in (root / f"{stem}.{end}" for stem in ("data", "dataset") for end in ("yaml", "yml")):
        if path.is_file():
            try:
                content = yaml.safe_load(read_text(path))
            except yaml.YAMLError as error:
                raise EmfaceError(
                    f"{path}: not YAML: {' '.join(str(error).split())[:200]}"
                ) from error
            if not isinstance(content, dict):
                raise EmfaceError(f"{path}: expected fields such as `train` and `names`")
            return path, content
    return root, {}


def _description(root: Path, folder: Path) -> Description:
    """The classes' names, from `data.yaml` or from a file with one on each line."""
    path, fields = _yaml(root)
    names = fields.get("names")
    if names is None:
        files = *root.glob("*.names"), root / "classes.txt", folder / "classes.txt"
        names = next(([x for _, x in read_lines(file)] for file in files if file.is_file()), [])
    try:
        pairs = (
            names.items()
            if isinstance(names, dict)
            else enumerate([names] if isinstance(names, str) else names)
        )
        shape = fields.get("kpt_shape")
        points = (int(shape[0]), int(shape[1])) if shape else None
    except (LookupError, TypeError, ValueError) as error:
        raise EmfaceError(
            f"{path}: cannot read `names` or `kpt_shape`: {first_line(error)}"
        ) from error
    return Description({class_key(key): str(name) for key, name in pairs}, points)


def _yolo(root: Path, sources: Sequence[Path], category: str) -> Reader:
    labels = root / "labels" / sources[0].name
    return lambda: read_yolo(root, sources, _description(root, labels), category)


def _described_yolo(root: Path, category: str) -> _Found:
    """The folders or lists that `data.yaml` names."""
    path, fields = _yaml(root)
    bases = [root, root / str(fields.get("path") or "")]
    taken: list[list[Path]] = []
    for key in sorted(fields, key=str):
        if (split := _split_of(str(key))) and fields[key]:
            entries = fields[key] if isinstance(fields[key], list) else [fields[key]]
            sources = [found for entry in entries if (found := locate(str(entry), bases))]
            if len(sources) < len(entries) and split == "train":
                raise EmfaceError(f"{path}: cannot find its {key} images, {fields[key]}")
            if len(sources) == len(entries) and sources not in taken:  # val is often train again
                taken.append(sources)
                yield split, _yolo(root, sources, category)


def _yolo_folders(root: Path, category: str) -> _Found:
    for split, images in _by_split(root.glob("images/*"), lambda path: path.name):
        if (root / "labels" / images.name).is_dir():
            yield split, _yolo(root, [images], category)
    for split, images in _by_split(root.glob("*/images"), lambda path: path.parent.name):
        if images.with_name("labels").is_dir():
            yield split, _yolo(root, [images], category)
    if (root / "images").is_dir() and (root / "labels").is_dir():
        yield UNSPLIT, _yolo(root, [root / "images"], category)


def _coco(root: Path, category: str) -> _Found:
    def reader(path: Path, name: str) -> Reader:
        def read() -> Dataset:
            dataset = read_coco(path, category)
            folders = [path.parent / "data", *_image_folders(root, name)]
            return dataclasses.replace(dataset, listed=attach_images(dataset.listed, folders))

        return read

    def subset(path: Path) -> str:
        return re.sub("^(instances|person_keypoints)_", "", path.stem)

    patterns = "*.json", "annotations/instances_*.json", "annotations/*.json"
    for pattern in patterns:
        for split, path in _by_split(root.glob(pattern), subset):
            yield split, reader(path, subset(path))
    for split, folder in _by_split(root.glob("*/"), lambda path: path.name):
        if len(inside := list(folder.glob("*.json"))) == 1:
            yield split, reader(inside[0], folder.name)
    lone = [*root.glob("annotations/instances_*.json")] or [*root.glob("annotations/*.json")]
    lone = lone or [
        p
        for p in root.glob("*.json")
        if p.stem in ("result", "labels", "annotations", "_annotations.coco")
    ]
    if len(lone) == 1:
        yield UNSPLIT, reader(lone[0], subset(lone[0]))


def _text_files(root: Path, category: str) -> _Found:
    """Darknet's lists of images, or records in WIDER FACE's form."""

    def reader(path: Path) -> Reader:
        def read() -> Dataset:
            if is_image_list(path):
                return _yolo(root, [path], category)()
            return _listed(path, read_annotations, _image_folders(root, path.stem))()

        return read

    for split, path in _by_split(root.glob("*.txt"), lambda path: path.stem):
        yield split, reader(path)
    if (path := root / "images.txt").is_file():
        yield UNSPLIT, reader(path)
