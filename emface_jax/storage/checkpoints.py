"""A run's checkpoints: plain orbax trees of NumPy arrays, one folder to a step."""

import logging
import shutil
import uuid
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from emface_jax.errors import EmfaceError, first_line
from emface_jax.storage.runs import checkpoint_steps
from emface_jax.storage.versions import NEWEST, upgraded

log = logging.getLogger(__name__)


def _checkpointer() -> ocp.Checkpointer:
    """One that waits for no other host: the state is replicated, so one host stores it."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save_checkpoint(run: Path, step: int, tree: dict[str, Any], keep: int) -> None:
    """Write a checkpoint, and only then delete all but the last `keep`."""
    folder = run.resolve() / "checkpoints"
    try:
        folder.mkdir(exist_ok=True)
        _checkpointer().save(
            folder / str(step), {"format_version": NEWEST["checkpoint"], "step": step, **tree}
        )
    except (OSError, ValueError, RuntimeError) as error:
        _remove_unfinished(folder)
        full = "No space left" in str(error)
        cause = "the disk is full" if full else first_line(error)
        raise EmfaceError(
            f"cannot save step {step} in {folder}: {cause}; earlier checkpoints are intact"
        ) from error
    for old in checkpoint_steps(run)[:-keep]:
        # Renamed first, so that being killed here leaves no half of a numbered folder.
        (folder / str(old)).rename(folder / f"{old}{ocp.utils.TMP_DIR_SUFFIX}")
    _remove_unfinished(folder)


def restore_checkpoint(
    run: Path, latest: int | None = None, *, repair: bool = False
) -> dict[str, Any] | None:
    """The newest sound checkpoint, up to step `latest`, or None if there is none at all.

    With `repair`, newer damaged ones are renamed, so that training can pass their steps again.
    """
    folder = run.resolve() / "checkpoints"
    if repair:
        for path in _remove_unfinished(folder):
            log.warning("%s was half-written, and is removed", path)
    damaged = []
    for step in reversed(checkpoint_steps(run)):
        if latest is not None and step > latest:
            continue
        path = folder / str(step)
        try:
            tree = _checkpointer().restore(path)
            tree["format_version"]
        except Exception as error:  # orbax and tensorstore raise many kinds, plain Exception too
            log.warning("%s is half-written or damaged: %s", path, first_line(error)[:120])
            damaged.append(path)
            continue
        tree = upgraded("checkpoint", tree, path)
        for path in damaged if repair else []:
            path.rename(f"{path}.damaged-{uuid.uuid4().hex[:6]}")
        return tree
    if damaged:
        raise EmfaceError(f"no checkpoint in {folder} can be read")
    return None


def _remove_unfinished(folder: Path) -> list[Path]:
    unfinished = list(folder.glob(f"*{ocp.utils.TMP_DIR_SUFFIX}*"))
    for path in unfinished:
        shutil.rmtree(path, ignore_errors=True)
    return unfinished
