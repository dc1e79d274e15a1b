"""Opening a split: which folder, and which form its labels are in."""

import dataclasses
import os
from pathlib import Path

from emface_jax.data import retinaface, wider
from emface_jax.data.coco import read_coco
from emface_jax.data.drawn import drawn_root
from emface_jax.data.examples import Dataset
from emface_jax.data.image_folder import attach_images
from emface_jax.data.wider_format import read_annotations, read_file_list
from emface_jax.data.yolo import read_yolo
from emface_jax.errors import EmfaceError, require_choice
from emface_jax.terms import WIDER_TERMS

_SPLIT_NAMES = {"train": ["train"], "val": ["val", "valid", "validation"], "test": ["test"]}
SPLITS = tuple(_SPLIT_NAMES)


@dataclasses.dataclass(frozen=True)
class DataSource:
    """Where the data is. With no `folder` and no `EMFACE_DATA_DIR`, it is the user's cache."""

    folder: Path | None = None
    kind: str = "folder"
    category: str = ""

    def __post_init__(self) -> None:
        require_choice("data.source", self.kind, ("folder", "tfds", "drawn"))

    @property
    def named_folder(self) -> Path | None:
        """The folder that the user named, by either means."""
        named = self.folder or (self.kind != "drawn" and os.environ.get("EMFACE_DATA_DIR"))
        return Path(named) if named else None

    @property
    def root(self) -> Path:
        return self.named_folder or (drawn_root() if self.kind == "drawn" else wider.cached_root())

    def open(self, split: str, *, images: bool = True) -> Dataset:
        """Read a split. Only WIDER FACE in the cache is ever downloaded."""
        if self.kind == "tfds" and images:
            from emface_jax.data.tfds_source import read_tfds  # slow to import

            dataset = read_tfds(self.root, split, lambda: self._read_folder(split, images))
        else:
            dataset = self._read_folder(split, images)
        if images and (path := retinaface.label_file(self.root, split)).is_file():
            dataset = retinaface.add_landmarks(dataset, path)
        if wider.is_wider(example.name for example in dataset.listed):
            dataset = dataclasses.replace(dataset, terms=WIDER_TERMS)
        if not dataset.listed:
            raise EmfaceError(f"{dataset.origin} lists no images")
        if images and not dataset.present:
            raise EmfaceError(
                f"none of the images in {dataset.origin} is under {self.root}; "
                f"the first is {dataset.listed[0].name}"
            )
        return dataset

    def _read_folder(self, split: str, images: bool) -> Dataset:
        root = self.root
        if root == wider.cached_root():
            wider.download_split(root, split, images=images)
        if not root.is_dir():
            raise EmfaceError(f"the data folder {root} does not exist")
        dataset, folders = _read_labels(root, split, self.category)
        if not images:
            return dataset
        return dataclasses.replace(dataset, listed=attach_images(dataset.listed, folders))


def ufdd_annotation_file(root: Path, split: str) -> Path:
    return root / "UFDD_split" / f"UFDD_{split}_bbx_gt.txt"


def _read_labels(root: Path, split: str, category: str) -> tuple[Dataset, list[Path]]:
    """A split's labels, and the folders that its images may be in."""
    if (path := wider.annotation_file(root, split)).is_file():
        examples = read_file_list(path) if split == "test" else read_annotations(path)
        return Dataset(str(path), examples), [wider.image_folder(root, split)]
    if (path := ufdd_annotation_file(root, split)).is_file():
        folder = root / f"UFDD_{split}" / "images"
        return Dataset(str(path), read_annotations(path, flags=False)), [folder]
    for name in _SPLIT_NAMES[split]:
        nested = root / name / "images", root / name / "labels"
        for images, labels in (root / "images" / name, root / "labels" / name), nested:
            if images.is_dir() and labels.is_dir():
                return read_yolo(images, labels, category), []
        folders = [root / "images" / name, nested[0], root / name, root / "images", root]
        for pattern in (
            "{}.json",
            "annotations/{}.json",
            "annotations/instances_{}*.json",
            "{}/*.json",
        ):
            found = sorted(root.glob(pattern.format(name)))
            if len(found) == 1:
                own_folder = root / found[0].stem.removeprefix("instances_")
                return read_coco(found[0], category), [own_folder, *folders]
        if (path := root / f"{name}.txt").is_file():
            return Dataset(str(path), read_annotations(path)), folders
    raise EmfaceError(
        f"{root} has no {split} labels: expected {wider.annotation_file(Path(), split)} or "
        f"{split}.txt (WIDER FACE), {split}.json (COCO), "
        f"or images/{split} with labels/{split} (YOLO)"
    )
