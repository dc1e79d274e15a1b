"""A plan's batches and compiled steps, put together so that any step can be taken."""

import contextlib
import functools
import itertools
import time
from collections.abc import Generator, Iterator

import jax
import numpy as np

from emface_jax.data.pipeline import BatchMaker, is_large_step, training_batches
from emface_jax.errors import EmfaceError
from emface_jax.spec import ALL_BRANCHES, ModelSpec, parse_spec
from emface_jax.storage.runs import is_solo_step
from emface_jax.training import step as steps
from emface_jax.training.hosts import from_first_host
from emface_jax.training.lessons import in_openvino
from emface_jax.training.objective import from_labels
from emface_jax.training.optimizer import learning_rate
from emface_jax.training.plan import Plan
from emface_jax.training.step import Arrays, Recipe, State
from emface_jax.training.teaching import with_teacher

_TRIAL_CYCLES, _TRIAL_SECONDS = 50, 5.0  # whichever ends first
_FIT_MARGIN = 0.95  # leaves time to save
_TYPICAL_CROPS = 64  # always the run's first, so that a resumed run has the same teacher


class Stepper:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._train = plan, plan.config.train
        self.spec, self.recipe = parse_spec(ModelSpec, plan.config), parse_spec(Recipe, self._train)
        network = self.spec.model
        objective = from_labels(network, self.recipe)
        share = jax.process_index(), jax.process_count(), jax.device_count()
        self._make = BatchMaker(plan.config, plan.dataset.present, plan.backgrounds, *share)
        self._lesson_for = None
        if plan.teacher:
            objective = with_teacher(objective, network, self.recipe, plan.teacher)
            if not steps.on_accelerator() and not plan.teacher.spec.model.has_own_parts:
                crops = (crop for step in itertools.count() for crop in self._make(step)["image"])
                typical = itertools.islice(crops, _TYPICAL_CROPS)
                self._lesson_for = in_openvino(plan.teacher, self.recipe.precision, typical)
        self._step_for = functools.cache(
            lambda branch: steps.make_step(network, self.recipe, branch, objective)
        )
        self._compiled: set[tuple[int, bool]] = set()

    def batches(self, start: int) -> Generator[Arrays]:
        with contextlib.closing(training_batches(self._make, start)) as batches:
            for batch in batches:
                lesson = self._lesson_for(batch["image"]) if self._lesson_for else {}
                yield steps.shard(batch | lesson, self._train.accumulation)

    def will_compile(self, done: int) -> bool:
        """Whether the update that follows `done` finished ones is the first of its kind."""
        return self._kind(done) not in self._compiled

    def take(self, state: State, batch: Arrays, done: int, stop: bool) -> tuple[State, Arrays]:
        """Start the update that follows `done` finished ones."""
        rate, progress = learning_rate(self._train, done), done / self._train.steps
        return self._run(self._kind(done), state, batch, steps.controls(done, rate, stop, progress))

    def steps_that_fit(self, state: State, deadline: float) -> int:
        """Time some throwaway steps of each kind, and count how many fit before the deadline."""
        solo, data = self._train.solo, self._plan.config.data
        scratch, seconds, cycle = steps.replicate(state), 0.0, data.large_every or 1
        with contextlib.closing(self.batches(0)) as batches:
            for branch, share in (ALL_BRANCHES, 1 - solo), (self.spec.detect.branch, solo):
                times: list[float] = []  # of whole cycles of ordinary and large crops
                while share and len(times) < _TRIAL_CYCLES and sum(times[1:]) < _TRIAL_SECONDS:
                    began = time.monotonic()
                    for done in range(cycle):
                        kind = branch, is_large_step(data, done)
                        scratch, _ = self._run(kind, scratch, next(batches), steps.controls(0, 0))
                    jax.block_until_ready(scratch)
                    times.append(float(from_first_host(time.monotonic() - began)))
                if times:  # the first one compiles, and the early ones find batches waiting
                    seconds += share * float(np.mean(times[len(times) // 2 :])) / cycle
        return max(1, int(_FIT_MARGIN * (deadline - time.monotonic()) / seconds))

    def _kind(self, done: int) -> tuple[int, bool]:
        branch = self.spec.detect.branch if is_solo_step(self._train, done) else ALL_BRANCHES
        return branch, is_large_step(self._plan.config.data, done)

    def _run(
        self, kind: tuple[int, bool], state: State, batch: Arrays, control: Arrays
    ) -> tuple[State, Arrays]:
        self._compiled.add(kind)
        return self._step_for(kind[0])(state, batch, control)


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise EmfaceError(
            "a batch does not fit in the device's memory; raise train.accumulation to take it in "
            "parts, or lower train.batch_size"
        ) from error
