"""A run's folder: its lock, its config and which checkpoints it holds."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from emface_jax.errors import EmfaceError, first_line
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.files import write_atomically
from emface_jax.storage.versions import NEWEST, upgraded
from emface_jax.trees import leaves

RUNS = Path("runs")
_NEEDED_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("terms", "data.source", "data.category", "train.optimizer"), str),
    **dict.fromkeys(("data_dir", "data_digest"), str | None),
    "keeps_recipe": bool,
    "train.steps": int,
    "train.solo": int | float,
}


def is_solo_step(train: Any, step: int) -> bool:
    """Whether the update that follows `step` finished ones trains the inference branch alone."""
    return bool(step + 1 > train["steps"] * (1 - train["solo"]))


def checkpoint_steps(run: Path) -> list[int]:
    """The steps that have a checkpoint, oldest first."""
    return sorted(int(path.name) for path in run.glob("checkpoints/*") if path.name.isdecimal())


def latest_run() -> Path | None:
    """The run under `runs/` that saved most recently."""
    saved = {
        run: (run / "checkpoints" / str(steps[-1])).stat().st_mtime
        for run in RUNS.glob("*")
        if (steps := checkpoint_steps(run))
    }
    return max(saved, key=saved.__getitem__, default=None)


def require_own_folder(run: Path, overwrite: bool) -> None:
    """Refuse a folder in which a run would replace or delete what another program wrote."""
    config = run / "config.json"
    if overwrite and not checkpoint_steps(run):
        return
    if os.path.lexists(config):
        try:
            read_run_config(run)
        except EmfaceError as error:
            raise EmfaceError(f"{error}; pick another --workdir") from error
        return
    for name in "metrics.jsonl", "checkpoints":
        if os.path.lexists(run / name):
            raise EmfaceError(f"{run / name} is not from an emface run; pick another --workdir")


@contextmanager
def lock_run(run: Path) -> Iterator[None]:
    """Hold a run's folder. The system lets go when the process dies, however it dies."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise EmfaceError(
            f"another process is training in {run}; pick another --workdir"
        ) from error
    with held:
        yield


def read_run_config(run: Path) -> dict[str, Any]:
    path = run / "config.json"
    try:
        config = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise EmfaceError(f"{run} is not a run's folder: it has no config.json") from error
    except ValueError as error:
        raise EmfaceError(f"{path} is not JSON: {error}") from error
    if not isinstance(config, dict) or "format_version" not in config:
        raise EmfaceError(f"{path} is not the config of an emface run")
    try:
        config = upgraded("run", config, path)
        parse_spec(ModelSpec, config)
        for name, kind in _NEEDED_FIELDS.items():
            if not isinstance(dict(leaves(config, "."))[name], kind):
                raise TypeError(f"{name} is of the wrong type")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise EmfaceError(f"{path} is damaged: {cause}") from error
    return config


def write_run_config(run: Path, config: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": NEWEST["run"], **config}, indent=2)
    write_atomically(run / "config.json", text + "\n")


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """For each field of `wanted` that `stored` has otherwise, words that say so."""
    old, new = (dict(leaves(json.loads(json.dumps(tree)), ".")) for tree in (stored, wanted))
    return {
        name: f"{name} is {old.get(name)!r} there and {value!r} here"
        for name, value in new.items()
        if old.get(name) != value
    }
