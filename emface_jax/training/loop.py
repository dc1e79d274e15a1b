"""Taking step after step, and reading, saving and scoring on the way."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from emface_jax.errors import EmfaceError
from emface_jax.evaluation.benchmark import Benchmark
from emface_jax.evaluation.scoring import score_model
from emface_jax.storage.checkpoints import save_checkpoint
from emface_jax.storage.weights import Model
from emface_jax.training.hosts import on_first_host
from emface_jax.training.journal import Journal
from emface_jax.training.optimizer import learning_rate
from emface_jax.training.step import Arrays, State
from emface_jax.training.stepper import Stepper

log = logging.getLogger(__name__)


class _Started(NamedTuple):
    """A step that the devices may still be working on."""

    step: int
    crops: int
    compiled: bool
    metrics: Arrays


@dataclass
class Loop:
    stepper: Stepper
    train: ConfigDict
    workdir: Path
    journal: Journal | None  # on the first host
    benchmark: Benchmark | None  # likewise, if val is scored
    _clock: float = field(default_factory=time.monotonic)

    def run(
        self, start: int, state: State, batches: Iterator[Arrays], asks_to_stop: Callable[[], bool]
    ) -> int:
        """Run to the last step or a stop. Metrics are read a step late, so devices stay busy."""
        train, stepper = self.train, self.stepper
        unread: _Started | None = None
        for step in range(start + 1, train.steps + 1):
            batch, compiles = next(batches), stepper.will_compile(step - 1)
            state, metrics = stepper.take(state, batch, step - 1, asks_to_stop())
            crops = math.prod(batch["image"].shape[:3]) * jax.process_count()
            # Every host sees the same `stop` at the same step.
            stop = unread is not None and self._read(
                unread._replace(compiled=compiles or unread.compiled)
            )
            unread = _Started(step, crops, compiles, metrics)
            last = step == train.steps
            saving = stop or last or step % train.checkpoint_every == 0
            scoring = bool(train.eval_every) and (last or step % train.eval_every == 0)
            if saving or scoring:
                stop |= self._read(unread, record=False)
                unread = None
                self._save_and_score(step, state, saving or stop, scoring and not stop)
                if stop:
                    break
        return step

    def _read(self, started: _Started, record: bool = True) -> bool:
        """Check and note a step's metrics. Returns whether any host asked to stop."""
        step = started.step
        values = {name: float(value) for name, value in jax.device_get(started.metrics).items()}
        stop = bool(values.pop("stop"))
        if not all(map(math.isfinite, values.values())):
            raise _diverged(step)
        began, self._clock = self._clock, time.monotonic()
        if self.journal:
            values["learning_rate"] = learning_rate(self.train, step - 1)
            self.journal.add(values, started.crops, self._clock - began, started.compiled)
            if record and (step % self.train.log_every == 0 or step == 1):
                self.journal.record(step)
        return stop

    def _save_and_score(self, step: int, state: State, saving: bool, scoring: bool) -> None:
        """On the first host, while the devices are idle and the other hosts wait."""

        def work() -> None:
            assert self.journal is not None
            copy, scores = jax.device_get(state), None
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(copy)):
                raise _diverged(step)
            if saving:
                tree = serialization.to_state_dict(copy)
                save_checkpoint(self.workdir, step, tree, self.train.keep_checkpoints)
            if scoring and self.benchmark:
                model = Model(self.stepper.spec, copy.get("average") or copy["variables"])
                scores = score_model(model, self.benchmark)
                listed = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
                log.info("AP at step %d: %s", step, listed)
            self.journal.record(step, scores)

        on_first_host(work)
        self._clock = time.monotonic()


def _diverged(step: int) -> EmfaceError:
    return EmfaceError(
        f"the loss or the weights are not finite at step {step}, which is not saved; "
        "lower train.learning_rate or set train.clip_norm"
    )
