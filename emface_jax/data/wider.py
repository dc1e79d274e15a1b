"""WIDER FACE itself: its layout, its downloads, and its easy, medium and hard lists."""

import re
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from emface_jax.storage.download import (
    ERESFD_REPOSITORY,
    HubFile,
    Remote,
    download,
    download_from_hub,
)
from emface_jax.storage.files import cache_dir
from emface_jax.terms import WIDER_CREDIT

_HUB = "CUHK-CSE/wider_face", "833d07e7bf3860f294242312fe95eed0561eeb17"
_LISTS = f"{ERESFD_REPOSITORY}/eval_tools/wider_ground_truth"

ARCHIVES = {
    name: HubFile(*_HUB, f"data/{name}.zip", sha256)
    for name, sha256 in {
        "wider_face_split": "c7561e4f5e7a118c249e0a5c5c902b0de90bbf120d7da9fa28d99041f68a8a5c",
        "WIDER_train": "e23b76129c825cafae8be944f65310b2e1ba1c76885afe732f179c41e5ed6d59",
        "WIDER_val": "f9efbd09f28c5d2d884be8c0eaef3967158c866a593fc36ab0413e4b2a58a17a",
        "WIDER_test": "3b0313e11ea292ec58894b47ac4c0503b230e12540330845d70a7798241f88d3",
    }.items()
}
SUBSET_LISTS = {
    name: Remote(f"{_LISTS}/wider_{name}_val.mat", sha256)
    for name, sha256 in {
        "easy": "c2fb672d16f75653eb89fb8bc437a7d060896a71cd7a65c1a5a3e4479024099c",
        "medium": "4a031970bc132cef5cfacd05068aabcf4fe15d4a31a1e9f4f00eb134fdf449c1",
        "hard": "bb1af19dc5bc4dd9517dd8ae8096326c68175f2c3411763bdd4f23fa98638b78",
    }.items()
}
_OFFICIAL_NAME = re.compile(r"(\d+)--[^/]+/\1_[^/]+")


def is_wider(names: Iterable[str]) -> bool:
    """Whether any image is named as WIDER FACE names its own."""
    return any(map(_OFFICIAL_NAME.fullmatch, names))


def cached_root() -> Path:
    """Where the dataset is downloaded to."""
    return cache_dir() / "wider_face"


def annotation_file(root: Path, split: str) -> Path:
    ending = "filelist" if split == "test" else "bbx_gt"
    return root / "wider_face_split" / f"wider_face_{split}_{ending}.txt"


def image_folder(root: Path, split: str) -> Path:
    return root / f"WIDER_{split}" / "images"


def download_split(root: Path, split: str, *, images: bool) -> None:
    """Fetch and unpack whatever `root` lacks of a split."""
    for name in ["wider_face_split"] + [f"WIDER_{split}"] * images:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            if (root / name).is_dir():
                continue
            archive = download_from_hub(ARCHIVES[name], root, WIDER_CREDIT)
            with (
                tempfile.TemporaryDirectory(dir=root) as scratch,
                zipfile.ZipFile(archive) as files,
            ):
                files.extractall(scratch)
                Path(scratch, name).rename(root / name)
            archive.unlink()


def read_subset_lists(root: Path) -> dict[str, dict[str, np.ndarray]]:
    """For easy, medium and hard: each val image's name, and its rows in that subset, from 0."""
    from scipy.io import loadmat  # slow to import, and only scoring needs it

    subsets: dict[str, dict[str, np.ndarray]] = {}
    for subset, remote in SUBSET_LISTS.items():
        path = root / "eval_tools" / "ground_truth" / remote.name
        if not path.is_file():
            path = download(remote, cached_root() / "eval_tools" / "ground_truth", WIDER_CREDIT)
        lists = loadmat(path, variable_names=("event_list", "file_list", "gt_list"))
        columns = (lists[key][:, 0] for key in ("event_list", "file_list", "gt_list"))
        subsets[subset] = {
            f"{event[0]}/{file[0]}.jpg": rows.ravel().astype(int) - 1
            for event, files, event_rows in zip(*columns, strict=True)
            for file, rows in zip(files[:, 0], event_rows[:, 0], strict=True)
        }
    return subsets
