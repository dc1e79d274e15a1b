"""A run's folder: its lock, its config and which checkpoints it holds."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from emface_jax.errors import EmfaceError
from emface_jax.storage.files import require_format, write_atomically
from emface_jax.trees import leaves

FORMAT_VERSION = 1
RUNS = Path("runs")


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
    require_format(path, config["format_version"], FORMAT_VERSION)
    return config


def write_run_config(run: Path, config: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2)
    write_atomically(run / "config.json", text + "\n")


def first_difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """Words for the first field of `wanted` that `stored` has otherwise."""
    old = dict(leaves(json.loads(json.dumps(stored)), "."))
    for name, value in leaves(json.loads(json.dumps(wanted)), "."):
        if old.get(name) != value:
            return f"{name} is {old.get(name)!r} there and {value!r} here"
    return None
