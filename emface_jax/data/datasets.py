"""Opening a split of a dataset."""

import dataclasses
import hashlib
import logging
import os
from pathlib import Path, PurePosixPath

import numpy as np

from emface_jax.data import retinaface, wider
from emface_jax.data.drawn import drawn_root
from emface_jax.data.examples import Dataset, Example
from emface_jax.data.layouts import SPLITS, UNSPLIT, find_splits
from emface_jax.errors import EmfaceError, require_choice
from emface_jax.faces import MIRRORED_ORDER
from emface_jax.terms import WIDER_TERMS

_HELD_OUT = 0.2  # of a dataset that has no val split

log = logging.getLogger(__name__)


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
        """Read a split, which needs none of its files unless `images`.

        Only WIDER FACE in the cache is ever downloaded.
        """
        require_choice("the split", split, SPLITS)
        if self.kind == "tfds" and images:
            from emface_jax.data.tfds_source import read_tfds  # slow to import

            dataset = read_tfds(self.root, split, lambda: self._read_folder(split, images))
        else:
            dataset = self._read_folder(split, images)
        if not dataset.listed:
            raise EmfaceError(f"{dataset.origin} lists no images")
        if images and not dataset.present:
            raise EmfaceError(
                f"none of the images in {dataset.origin} is under {self.root}; "
                f"the first is {dataset.listed[0].name}"
            )
        path = retinaface.label_file(self.root, split)
        if images and path.is_file() and str(path) != dataset.origin:
            dataset = retinaface.add_landmarks(dataset, path)
        if wider.is_wider(example.name for example in dataset.listed):
            dataset = dataclasses.replace(dataset, terms=WIDER_TERMS)
        return _with_landmarks_in_order(dataset)

    def _read_folder(self, split: str, images: bool) -> Dataset:
        root = self.root
        if root == wider.cached_root():
            wider.download_split(root, split, images=images)
        if not root.is_dir():
            raise EmfaceError(f"the data folder {root} does not exist")
        readers = find_splits(root, self.category)
        whole = readers.get("train") or (readers.get(UNSPLIT) if "val" not in readers else None)
        official = wider.annotation_file(root, "train").is_file()
        if whole and split != "test" and "val" not in readers and not official:
            return _part_of(whole(), split)
        if split not in readers:
            raise EmfaceError(
                f"{root} has no {split} labels in a known layout, such as {split}.json (COCO), "
                f"data.yaml (YOLO) or {wider.annotation_file(Path(), split)} (WIDER FACE)"
            )
        return readers[split]()


def _part_of(dataset: Dataset, split: str) -> Dataset:
    """Train or val, drawn by the images' names, so that an image stays put as the dataset grows."""

    def draw(example: Example) -> float:
        name = PurePosixPath(example.name).stem.encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(name).digest()[:4]) / 2**32

    draws = sorted(map(draw, dataset.listed))
    if len(set(draws)) < 2:
        limit = 0.0
    else:
        limit = min(max(_HELD_OUT, np.nextafter(draws[0], 1)), draws[-1])
    part = [example for example in dataset.listed if (draw(example) < limit) == (split == "val")]
    log.info("The dataset has no val split, so a fifth of it is kept for that")
    return dataclasses.replace(dataset, listed=part)


def _with_landmarks_in_order(dataset: Dataset) -> Dataset:
    """Some tools mean the person's own left. Five points that are not ours at all are dropped."""
    given = [e.labels.landmarks for e in dataset.listed if e.labels.landmarks is not None]
    points = np.concatenate([np.zeros((0, 5, 2)), *given]) @ (1, 1j)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return dataset
    eyes, mouth = points[:, :2].mean(axis=1), points[:, 3:].mean(axis=1)
    # Each face is turned and scaled so that its mouth is at 1 from between its eyes.
    usual = np.median(
        ((points - eyes[:, None]) / (mouth - eyes + 1e-9)[:, None]).view(float), axis=0
    )
    down, across = usual[::2], usual[1::2]
    sound = 0.1 < down[2] < 0.95 and across[0] * across[3] > 0 and np.abs(down[:2]).max() < 0.3
    if sound and across[0] > 0:
        return dataset
    if not sound:
        log.warning(
            "%s: the five points are not eyes, nose and mouth, and are left out", dataset.origin
        )

    def mended(example: Example) -> Example:
        own = example.labels.landmarks
        ordered = own[:, MIRRORED_ORDER] if sound and own is not None else None
        return dataclasses.replace(example, labels=example.labels.replace(landmarks=ordered))

    return dataclasses.replace(dataset, listed=list(map(mended, dataset.listed)))
