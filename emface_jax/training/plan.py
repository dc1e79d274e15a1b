"""Settling what a run will do: its recipe, its data, its starting point and its terms of use."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from emface_jax.config import set_field
from emface_jax.data.backgrounds import FOLDER, read_backgrounds
from emface_jax.data.datasets import DataSource
from emface_jax.data.examples import Dataset, Example
from emface_jax.errors import EmfaceError
from emface_jax.storage.runs import differences
from emface_jax.storage.weights import Model
from emface_jax.storage.zoo import load_model
from emface_jax.terms import backbone_terms, joined_terms
from emface_jax.training.limits import check_limits
from emface_jax.trees import leaves

_PARTS = "model", "detect", "data", "train"
_FIXED_FIELDS = "train.optimizer", "train.frozen"  # a checkpoint's layout depends on them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    config: ConfigDict
    source: DataSource
    dataset: Dataset
    backgrounds: list[Example]
    origin: Model | None  # that of `train.init_from`, for a new run
    teacher: Model | None
    terms: str
    keeps_recipe: bool

    def record(self) -> dict[str, Any]:
        """What the run's `config.json` holds."""
        folder = self.source.named_folder
        return self.config.to_dict() | {
            "data_dir": folder and str(folder.resolve()),
            "data_digest": self.dataset.digest(),
            "terms": self.terms,
            "keeps_recipe": self.keeps_recipe,
        }


def make_plan(
    config: ConfigDict,
    workdir: Path,
    data_dir: Path | None,
    stored: Mapping[str, Any] | None,
    flagged: Collection[str] = (),
    keep_steps: bool = False,
) -> Plan:
    """Plan a new run, or the rest of one whose `config.json` held `stored`.

    `flagged` names the fields that were set on the command line.
    """
    config = ConfigDict(config.to_dict())
    check_limits(config)
    if stored:
        _follow_stored(config, stored, workdir, flagged, keep_steps)
        data_dir = data_dir or (Path(stored["data_dir"]) if stored["data_dir"] else None)
    data, train = config.data, config.train
    source = DataSource(data_dir, data.source, data.category)
    dataset = source.open("train")
    log.info("%s", dataset.summary())
    if not any(example.usable.any() for example in dataset.present):
        raise EmfaceError(f"{dataset.origin} has no faces to train on")
    if stored:
        _require_same_data(stored, source, dataset, workdir)
    backgrounds = read_backgrounds(source.root).training if data.backgrounds else []
    if data.backgrounds:
        log.info("%s: %d photos without people", source.root / FOLDER, len(backgrounds))
    origin = load_model(train.init_from) if train.init_from and not stored else None
    teacher = load_model(train.teacher) if train.teacher else None
    models = [model for model in (origin, teacher) if model]
    taught_points = dataset.has_landmarks or any(m.spec.model.head.landmarks for m in models)
    if config.model.head.landmarks and not stored and not taught_points:
        log.info("No face is labelled with landmarks, so the model will give none")
        config.model.head.landmarks = False
    start = stored["terms"] if stored else "" if origin else backbone_terms(train.backbone_weights)
    terms = joined_terms(dataset.terms, start, *(model.terms for model in models))
    keeps_recipe = bool(stored and stored["keeps_recipe"])
    return Plan(config, source, dataset, backgrounds, origin, teacher, terms, keeps_recipe)


def _follow_stored(
    config: ConfigDict,
    stored: Mapping[str, Any],
    workdir: Path,
    flagged: Collection[str],
    keep_steps: bool,
) -> None:
    """Change `config` to what a resumed run keeps, refuse what it cannot change, and report."""
    theirs = dict(leaves({part: stored[part] for part in _PARTS}, "."))
    for name, words in differences(stored, config.to_dict()).items():
        kept = name == "model.head.landmarks" or (
            stored["keeps_recipe"] and not name.startswith("model.")
        )
        if name in theirs and name == "train.steps" and keep_steps:
            set_field(config, name, theirs[name])
        elif name in theirs and kept and name not in flagged:
            set_field(config, name, theirs[name])
            log.info("The run keeps its own setting: %s", words)
        elif name.startswith("model."):
            raise EmfaceError(f"{workdir} holds another network: {words}; pick another --workdir")
        elif name in _FIXED_FIELDS:
            raise EmfaceError(
                f"cannot resume {workdir}: {words}; start a new run with train.init_from"
            )
        else:
            log.info("Changed since the run's last start: %s", words)
    check_limits(config)


def _require_same_data(
    stored: Mapping[str, Any], source: DataSource, dataset: Dataset, workdir: Path
) -> None:
    folder = stored["data_dir"]
    if stored["data_digest"]:
        same = stored["data_digest"] == dataset.digest()
    else:  # only the folder was recorded, and it may have moved since
        same = not folder or not Path(folder).is_dir() or source.root.samefile(folder)
    if not same:
        raise EmfaceError(
            f"{workdir} was trained on other labels than {dataset.origin}"
            f"{f', from {folder}' if folder else ''}; pick another --workdir, and to go on from "
            f"its weights add --config.train.init_from={workdir}"
        )
