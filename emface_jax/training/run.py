"""A training run, from its config to its last checkpoint.

Every host takes the same steps, and the first one alone uses the run's folder.
"""

import contextlib
import logging
import math
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.models.network import variable_shapes
from emface_jax.storage import runs
from emface_jax.storage.checkpoints import restore_checkpoint
from emface_jax.training.hosts import from_first_host, is_first_host, on_first_host
from emface_jax.training.journal import Journal
from emface_jax.training.loop import Loop
from emface_jax.training.plan import Plan, make_plan
from emface_jax.training.process import deferred_signals
from emface_jax.training.start import starting_variables
from emface_jax.training.step import State, init_state, replicate
from emface_jax.training.stepper import Stepper, explaining_memory_errors

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    step: int
    finished: bool
    signal: int  # the one that stopped the run, or 0


def train(
    config: ConfigDict,
    workdir: Path,
    data_dir: Path | None = None,
    *,
    fit_minutes: float = 0,
    flagged: Collection[str] = (),
    overwrite: bool = False,
) -> Outcome:
    """Start or resume the run in `workdir`.

    Args:
        fit_minutes: Sets a new run's steps by the clock.
        flagged: The fields that were set on the command line.
        overwrite: Lets a new run replace another program's files in `workdir`.
    """
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        stack.enter_context(explaining_memory_errors())

        def open_folder() -> dict[str, Any] | None:
            runs.require_own_folder(workdir, overwrite)
            stack.enter_context(runs.lock_run(workdir))
            return runs.read_run_config(workdir) if runs.checkpoint_steps(workdir) else None

        stored = on_first_host(open_folder)
        plan = make_plan(config, workdir, data_dir, stored, flagged, bool(fit_minutes))
        stepper, train = Stepper(plan), plan.config.train
        scored = train.eval_every and is_first_host()
        benchmark = open_benchmark(plan.source, "val") if scored else None
        start, state = _initial_state(plan, stepper, workdir, resuming=bool(stored))
        if fit_minutes and not start:
            fitting = stepper.steps_that_fit(state, began + 60 * fit_minutes)
            train.steps = int(from_first_host(fitting))
        if start >= train.steps:
            log.info("%s has finished its %d steps", workdir, start)
            return Outcome(start, True, 0)
        journal = None
        if is_first_host():
            runs.write_run_config(workdir, plan.record())
            journal = stack.enter_context(contextlib.closing(Journal(workdir, start, train.steps)))
        devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        log.info("Training steps %d to %d on %s, in %s", start + 1, train.steps, devices, workdir)
        batches = stack.enter_context(contextlib.closing(stepper.batches(start)))
        signals = stack.enter_context(deferred_signals())
        deadline = began + 60 * train.max_minutes if train.max_minutes else math.inf
        last = Loop(stepper, train, workdir, journal, benchmark).run(
            start, replicate(state), batches, lambda: bool(signals) or time.monotonic() > deadline
        )
        return Outcome(last, last == train.steps, signals[0] if signals else 0)


def _initial_state(
    plan: Plan, stepper: Stepper, workdir: Path, resuming: bool
) -> tuple[int, State]:
    network = stepper.spec.model
    if is_first_host() and not resuming:
        variables = starting_variables(network, plan.config.train, plan.origin)
    else:
        variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), variable_shapes(network))
    start, state = 0, init_state(variables, stepper.recipe)
    if is_first_host() and (tree := restore_checkpoint(workdir, repair=True)):
        start = int(tree["step"])
        state = serialization.from_state_dict(state, {"average": tree["variables"], **tree})
    start, state = from_first_host((start, state))
    return int(start), state
