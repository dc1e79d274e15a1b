"""A labelled split, and the subsets of it that each get an AP."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from emface_jax.data import wider
from emface_jax.data.datasets import DataSource
from emface_jax.data.examples import Dataset
from emface_jax.data.image_folder import caseless
from emface_jax.data.layouts import is_ufdd
from emface_jax.data.wider_format import read_annotations
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.ap import Curve, Subset, precision_recall
from emface_jax.faces import Faces


@dataclass(frozen=True)
class Benchmark:
    dataset: Dataset
    subsets: dict[str, Subset]  # none for a split without labels

    def curves(self, found: Mapping[str, Faces]) -> dict[str, Curve]:
        """Score the images in `found`."""
        truth = {example.name: example.boxes for example in self.dataset.listed}
        return precision_recall(found, truth, self.subsets)


def open_benchmark(source: DataSource, split: str, *, images: bool = True) -> Benchmark:
    dataset, root = source.open(split, images=images), source.root
    everything = {example.name: example.usable for example in dataset.listed}
    if not any(wanted.any() for wanted in everything.values()):
        if split == "test":
            return Benchmark(dataset, {})
        raise EmfaceError(f"{dataset.origin} has no faces to score against")
    if is_ufdd(Path(dataset.origin)):
        return Benchmark(dataset, _ufdd_subsets(Path(dataset.origin), everything))
    official = split == "val" and wider.annotation_file(root, split).is_file()
    if official and all(wider.is_wider([name]) for name in everything):
        return Benchmark(dataset, _wider_subsets(root, dataset))
    return Benchmark(dataset, {"ap": everything})


def _wider_subsets(root: Path, dataset: Dataset) -> dict[str, Subset]:
    subsets: dict[str, Subset] = {}
    for label, lists in wider.read_subset_lists(root).items():
        lists = {caseless(name): rows for name, rows in lists.items()}
        subset = subsets[label] = {}
        for example in dataset.listed:
            rows = lists.get(caseless(example.name))
            if rows is None or (rows >= len(example.boxes)).any():
                raise EmfaceError(
                    f"{dataset.origin}: {example.name} does not fit WIDER FACE's {label} list, "
                    "which needs the official annotations"
                )
            subset[example.name] = np.bincount(rows, minlength=len(example.boxes)) > 0
    return subsets


def _ufdd_subsets(annotations: Path, everything: dict[str, np.ndarray]) -> dict[str, Subset]:
    """Overall and each condition, which is an image's folder, without and with the distractors."""
    twin = annotations.with_stem(f"{annotations.stem}-woDistractor")
    if twin.is_file():
        others = {caseless(example.name) for example in read_annotations(twin, flags=False)}
        distractors = {k: v for k, v in everything.items() if caseless(k) not in others}
    else:
        distractors = {k: v for k, v in everything.items() if caseless(k).startswith("distractor")}
    groups: dict[str, dict[str, np.ndarray]] = {"overall": {}}
    for name, wanted in everything.items():
        if name not in distractors:
            groups["overall"][name] = wanted
            if "/" in name:
                groups.setdefault(caseless(name.partition("/")[0]), {})[name] = wanted
    with_them = {
        f"{label}_with_distractors": group | distractors for label, group in groups.items()
    }
    return {**groups, **with_them}
