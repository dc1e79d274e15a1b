"""A training run, from its config to its last checkpoint."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from emface_jax.data.augment import Augmentation
from emface_jax.data.datasets import DataSource
from emface_jax.data.pipeline import training_batches
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.scoring import score_model
from emface_jax.models.network import variable_shapes
from emface_jax.spec import ALL_BRANCHES, ModelSpec, parse_spec
from emface_jax.storage import runs
from emface_jax.storage.checkpoints import restore_checkpoint, save_checkpoint
from emface_jax.storage.weights import Model
from emface_jax.training import step as steps
from emface_jax.training.hosts import deferred_signals
from emface_jax.training.journal import Journal
from emface_jax.training.optimizer import learning_rate
from emface_jax.training.start import starting_variables
from emface_jax.training.step import Arrays, Recipe, State

_TRIAL_STEPS, _TRIAL_SECONDS = 50, 5.0  # whichever ends first
_FIT_MARGIN = 0.95  # leaves time to save

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    step: int
    finished: bool
    signal: int  # the one that stopped the run, or 0


def train(
    config: ConfigDict, workdir: Path, data_dir: Path | None = None, fit_minutes: float = 0
) -> Outcome:
    """Start or resume the run in `workdir`. `fit_minutes` sets a new run's steps by the clock."""
    trainer = Trainer(config, Path(workdir), data_dir)
    with runs.lock_run(trainer.workdir) if trainer.leads else contextlib.nullcontext():
        return trainer.run(fit_minutes)


def _check(config: ConfigDict) -> None:
    train = config.train
    for name in (
        "steps",
        "batch_size",
        "accumulation",
        "log_every",
        "checkpoint_every",
        "keep_checkpoints",
    ):
        if train[name] < 1:
            raise EmfaceError(f"train.{name} must be at least 1")
    for name in "warmup", "cooldown", "solo", "average_decay":
        if not 0 <= train[name] <= 1:
            raise EmfaceError(f"train.{name} must be a fraction from 0 to 1")
    if config.data.image_size < 16:
        raise EmfaceError("data.image_size must be at least 16")
    if train.batch_size % (jax.device_count() * train.accumulation):
        raise EmfaceError(
            f"train.batch_size {train.batch_size} does not divide among {jax.device_count()} "
            f"devices with train.accumulation {train.accumulation}"
        )


class Trainer:
    """Every host runs the same steps, and the first one alone uses the run's folder."""

    def __init__(self, config: ConfigDict, workdir: Path, data_dir: Path | None) -> None:
        self.began = time.monotonic()
        _check(config)
        self.config, self.workdir = ConfigDict(config.to_dict()), workdir
        self.leads = jax.process_index() == 0
        self.spec = parse_spec(ModelSpec, config)
        self.recipe = parse_spec(Recipe, config.train)
        self.source = DataSource(data_dir, config.data.source, config.data.category)
        self.step_for = functools.cache(
            functools.partial(steps.make_step, self.spec.model, self.recipe)
        )

    def run(self, fit_minutes: float) -> Outcome:
        train = self.config.train
        resuming = self.leads and bool(runs.checkpoint_steps(self.workdir))
        if resuming:
            self._check_resumable(keep_steps=bool(fit_minutes))
        dataset = self.source.open("train")
        log.info("%s", dataset.summary())
        self.examples = dataset.present
        if not any(example.usable.any() for example in self.examples):
            raise EmfaceError(f"{dataset.origin} has no faces to train on")
        self.score = self._scorer() if train.eval_every and self.leads else None
        start, state = self._initial_state(resuming)
        if fit_minutes and not start:
            train.steps = self._steps_that_fit(state, self.began + 60 * fit_minutes)
        train.steps = int(multihost_utils.broadcast_one_to_all(train.steps))
        if start >= train.steps:
            log.info("%s has finished its %d steps", self.workdir, start)
            return Outcome(start, True, 0)
        if self.leads:
            data_dir = self.source.folder and str(self.source.folder.resolve())
            runs.write_run_config(self.workdir, self.config.to_dict() | {"data_dir": data_dir})
        devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        log.info(
            "Training steps %d to %d on %s, in %s", start + 1, train.steps, devices, self.workdir
        )
        with contextlib.ExitStack() as stack:
            self.journal = None
            if self.leads:
                self.journal = Journal(self.workdir, start, train.steps, train.batch_size)
                stack.callback(self.journal.close)
            batches = stack.enter_context(contextlib.closing(self._batches(start)))
            signals = stack.enter_context(deferred_signals())
            last = self._loop(start, steps.replicate(state), batches, signals)
        return Outcome(last, last == train.steps, signals[0] if signals else 0)

    def _check_resumable(self, keep_steps: bool) -> None:
        stored, train = runs.read_run_config(self.workdir), self.config.train
        if difference := runs.first_difference(stored, {"model": self.config.model.to_dict()}):
            raise EmfaceError(
                f"{self.workdir} holds another network: {difference}; pick another --workdir"
            )
        fixed = {"train": {"optimizer": train.optimizer, "frozen": train.frozen}}
        if difference := runs.first_difference(stored, fixed):
            raise EmfaceError(
                f"cannot resume {self.workdir}: {difference}; start a new run with train.init_from"
            )
        if keep_steps:
            train.steps = stored["train"]["steps"]

    def _initial_state(self, resuming: bool) -> tuple[int, State]:
        if self.leads and not resuming:
            variables = starting_variables(self.spec.model, self.config.train)
        else:
            variables = jax.tree.map(
                lambda x: np.zeros(x.shape, x.dtype), variable_shapes(self.spec.model)
            )
        start, state = 0, steps.init_state(variables, self.recipe)
        if self.leads and (tree := restore_checkpoint(self.workdir, repair=True)):
            start = int(tree["step"])
            state = serialization.from_state_dict(state, {"average": tree["variables"], **tree})
        if jax.process_count() > 1:
            start, state = multihost_utils.broadcast_one_to_all((start, state))
        return int(start), state

    def _batches(self, start: int) -> Generator[Arrays, None, None]:
        data, train = self.config.data, self.config.train
        batches = training_batches(
            self.examples,
            Augmentation.from_config(self.config),
            seed=train.seed,
            batch_size=train.batch_size,
            start_step=start,
            host=jax.process_index(),
            hosts=jax.process_count(),
            threads=data.threads,
        )
        with contextlib.closing(batches):
            for batch in batches:
                yield steps.shard(batch, train.accumulation)

    def _scorer(self) -> Callable[[Model], dict[str, float]]:
        return functools.partial(score_model, benchmark=open_benchmark(self.source, "val"))

    def _steps_that_fit(self, state: State, deadline: float) -> int:
        """Time some throwaway steps of each kind, and count how many fit before the deadline."""
        solo = self.config.train.solo
        scratch, seconds = steps.replicate(state), 0.0
        with contextlib.closing(self._batches(0)) as batches:
            for branch, share in (ALL_BRANCHES, 1 - solo), (self.spec.detect.branch, solo):
                times: list[float] = []
                while share and len(times) < _TRIAL_STEPS and sum(times[1:]) < _TRIAL_SECONDS:
                    began = time.monotonic()
                    scratch, _ = self.step_for(branch)(scratch, next(batches), steps.controls(0, 0))
                    jax.block_until_ready(scratch)
                    times.append(
                        float(multihost_utils.broadcast_one_to_all(time.monotonic() - began))
                    )
                if times:  # the first one compiles, and the early ones find batches waiting
                    seconds += share * float(np.mean(times[len(times) // 2 :]))
        return max(1, int(_FIT_MARGIN * (deadline - time.monotonic()) / seconds))

    def _loop(self, start: int, state: State, batches: Iterator[Arrays], signals: list[int]) -> int:
        """Run to the last step or a stop. Metrics are read a step late, so devices stay busy."""
        train = self.config.train
        deadline = self.began + 60 * train.max_minutes if train.max_minutes else math.inf
        waiting: list[tuple[int, Arrays]] = []
        self.clock = time.monotonic()
        for step in range(start + 1, train.steps + 1):
            solo = step > train.steps * (1 - train.solo)
            wish = bool(signals) or time.monotonic() > deadline
            control = steps.controls(step - 1, learning_rate(train, step - 1), wish)
            update = self.step_for(self.spec.detect.branch if solo else ALL_BRANCHES)
            state, metrics = update(state, next(batches), control)
            # Every host sees the same `stop` at the same step.
            ending = (bool(waiting) and self._read(*waiting.pop())) or step == train.steps
            saving = ending or step % train.checkpoint_every == 0
            scoring = train.eval_every and (step % train.eval_every == 0 or step == train.steps)
            if not saving and not scoring:
                waiting.append((step, metrics))
                continue
            stop = self._read(step, metrics, record=False)
            if self.leads:
                self._pause(step, jax.device_get(state), saving or stop, scoring and not stop)
            if ending or stop:
                break
        return step

    def _read(self, step: int, metrics: Arrays, record: bool = True) -> bool:
        """Check and note a step's metrics. Returns whether any host asked to stop."""
        values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        stop = bool(values.pop("stop"))
        if not all(map(math.isfinite, values.values())):
            raise _diverged(step)
        now, train = time.monotonic(), self.config.train
        values |= {"learning_rate": learning_rate(train, step - 1), "seconds": now - self.clock}
        self.clock = now
        if self.journal:
            self.journal.add(values)
            if record and (step % train.log_every == 0 or step == 1):
                self.journal.record(step)
        return stop

    def _pause(self, step: int, state: State, saving: bool, scoring: bool) -> None:
        """Save, score and record, with the devices idle."""
        assert self.journal is not None
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise _diverged(step)
        if saving:
            tree = serialization.to_state_dict(state)
            save_checkpoint(self.workdir, step, tree, self.config.train.keep_checkpoints)
        scores = None
        if scoring and self.score:
            scores = self.score(Model(self.spec, state.get("average") or state["variables"]))
            log.info(
                "AP at step %d: %s", step, ", ".join(f"{k} {v:.4f}" for k, v in scores.items())
            )
        self.journal.record(step, scores)
        self.clock = time.monotonic()


def _diverged(step: int) -> EmfaceError:
    return EmfaceError(
        f"the loss or the weights are not finite at step {step}, which is not saved; "
        "lower train.learning_rate or set train.clip_norm"
    )
