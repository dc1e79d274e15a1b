"""One training step on every device, with its objective compiled inside."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import lax

from emface_jax.errors import EmfaceError, require_choice
from emface_jax.models.layers import Mode, Variables, compute_dtype, is_under
from emface_jax.models.network import Network, Outputs, normalise
from emface_jax.spec import NetworkSpec
from emface_jax.training.losses import LOSSES
from emface_jax.training.optimizer import make_optimizer

AXIS = "devices"

State = dict[str, Any]  # "variables", "optimizer", and "average" if the weights are averaged
Arrays = dict[str, Any]
Step = Callable[[State, Arrays, Arrays], tuple[State, Arrays]]


class Objective(NamedTuple):
    """What a step lowers.

    `sums(outputs, batch, progress, constants)` gives `positives`, and loss terms that are summed
    over the batch. The step adds up the terms, and divides by the global batch's positives.
    """

    sums: Callable[[Outputs, Arrays, jax.Array, Any], Arrays]
    constants: Any = None  # arrays that stay on the devices, such as a teacher's weights


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


@dataclass(frozen=True)
class Recipe:
    """The fields of `config.train` that the compiled step depends on."""

    loss: str
    landmark_weight: float
    background_weight: float
    anchor_quota: int
    optimizer: str
    weight_decay: float
    clip_norm: float
    average_decay: float
    frozen: tuple[str, ...]
    freeze_norm: bool
    precision: str

    def __post_init__(self) -> None:
        require_choice("train.loss", self.loss, LOSSES)
        require_choice("train.precision", self.precision, ("auto", "float32", "bfloat16"))

    def transformation(self) -> optax.GradientTransformation:
        return make_optimizer(self.optimizer, self.weight_decay, self.clip_norm)

    def trainable(self, params: Arrays) -> Arrays:
        """The parameters outside the frozen parts."""
        flat = flatten_dict(params)
        for part in self.frozen:
            if not any(is_under(path, (part,)) for path in flat):
                raise EmfaceError(f"train.frozen names {part}, which the network does not have")
        return unflatten_dict({k: v for k, v in flat.items() if not is_under(k, self.frozen)})


def init_state(variables: Variables, recipe: Recipe) -> State:
    """The state before the first step, on the host."""
    optimizer = jax.jit(recipe.transformation().init)(recipe.trainable(variables["params"]))
    state = {"variables": variables, "optimizer": jax.device_get(optimizer)}
    return state | ({"average": variables} if recipe.average_decay else {})


def replicate(state: State) -> State:
    """Place a state as the step returns it, so that the step is traced only once."""
    return jax.pmap(lambda state, _: state, AXIS, in_axes=(None, 0), out_axes=None)(
        state, np.zeros(jax.local_device_count())
    )


def shard(batch: Arrays, accumulation: int) -> Arrays:
    """Split a host's batch [B, ...] into [devices, accumulation, examples, ...]."""
    leading = (jax.local_device_count(), accumulation, -1)
    return {name: values.reshape(*leading, *values.shape[1:]) for name, values in batch.items()}


def controls(step: int, rate: float, stop: bool = False, progress: float = 0) -> Arrays:
    """What the host tells each of its devices. One host's `stop` reaches all in the metrics."""
    values = {"step": step, "rate": rate, "stop": stop, "progress": progress}
    return {k: np.full(jax.local_device_count(), v, np.float32) for k, v in values.items()}


def _merge(params: Arrays, changed: Arrays) -> Arrays:
    return unflatten_dict(flatten_dict(params) | flatten_dict(changed))


def make_step(spec: NetworkSpec, recipe: Recipe, branch: int, objective: Objective) -> Step:
    """The pmapped `(state, shard(batch), controls(...)) -> (state, metrics)`."""
    mode = Mode(not recipe.freeze_norm, recipe.frozen, AXIS, compute_dtype(recipe.precision))
    network = Network(spec, mode, branch)
    optimizer = recipe.transformation()

    def step(state: State, batch: Arrays, control: Arrays, constants: Any) -> tuple[State, Arrays]:
        params = state["variables"]["params"]
        trainable = recipe.trainable(params)

        def loss(trainable: Arrays, stats: Arrays, part: Arrays) -> tuple[jax.Array, Any]:
            outputs, changed = network.apply(
                {"params": _merge(params, trainable), "batch_stats": stats},
                normalise(spec, part["image"]),
                mutable=["batch_stats"],
            )
            sums = objective.sums(outputs, part, control["progress"], constants)
            total: Any = sum(value for name, value in sums.items() if name != "positives")
            return total, (changed["batch_stats"], sums)

        def backward(stats: Arrays, part: Arrays) -> tuple[Arrays, Any]:
            grads, (stats, sums) = jax.grad(loss, has_aux=True)(trainable, stats, part)
            return stats, (grads, sums)

        def accumulate(carry: Any, part: Arrays) -> tuple[Any, None]:
            stats, totals = backward(carry[0], part)
            return (stats, jax.tree.map(jnp.add, carry[1], totals)), None

        stats = state["variables"]["batch_stats"]
        first = jax.tree.map(lambda values: values[0], batch)
        if len(batch["image"]) == 1:
            stats, totals = backward(stats, first)
        else:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(backward, stats, first)[1])
            # Inside a loop, XLA's CPU convolutions are some fifty times slower.
            unroll = not on_accelerator()
            (stats, totals), _ = lax.scan(accumulate, (stats, zeros), batch, unroll=unroll)

        grads, sums = lax.psum(totals, AXIS)
        positives = sums.pop("positives")
        grads, terms = jax.tree.map(lambda x: x / jnp.maximum(positives, 1), (grads, sums))
        updates, moments = optimizer.update(grads, state["optimizer"], trainable)
        trainable = jax.tree.map(lambda p, u: p + control["rate"] * u, trainable, updates)
        variables = {"params": _merge(params, trainable), "batch_stats": stats}
        new_state = {"variables": variables, "optimizer": moments}
        if recipe.average_decay:
            decay = jnp.minimum(recipe.average_decay, control["step"] / (control["step"] + 9))
            new_state["average"] = optax.incremental_update(variables, state["average"], 1 - decay)
        return new_state, terms | {
            "loss": sum(terms.values()),
            "positives": positives,
            "gradient_norm": optax.tree.norm(grads),
            "stop": lax.pmax(control["stop"], AXIS),
        }

    mapped = jax.pmap(step, AXIS, in_axes=(None, 0, 0, None), out_axes=None, donate_argnums=0)
    constants = objective.constants and replicate(objective.constants)
    return lambda state, batch, control: mapped(state, batch, control, constants)
