"""Optimizers and the learning rate."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from emface_jax.errors import require_choice


def learning_rate(train: ConfigDict, step: int) -> float:
    """The rate for the update that follows `step` finished ones."""
    rate = train.learning_rate * 0.1 ** sum(step >= drop * train.steps for drop in train.drops)
    if train.warmup:
        rate *= min(1.0, (step + 1) / max(train.warmup * train.steps, train.least_warmup_steps))
    if train.cooldown:
        rate *= min(1.0, (train.steps - step) / (train.cooldown * train.steps))
    return rate


def make_optimizer(
    name: str, weight_decay: float, clip_norm: float
) -> optax.GradientTransformation:
    """An optimizer at rate 1. The step scales its updates, so no schedule is compiled in."""
    l2 = optax.add_decayed_weights(weight_decay)
    optimizers = {
        "sgd": optax.chain(l2, optax.sgd(1.0, momentum=0.9)),
        "adam": optax.chain(l2, optax.adam(1.0)),
        "adamw": optax.adamw(1.0, weight_decay=weight_decay, mask=_kernels),
        "muon": optax.contrib.muon(
            1.0,
            beta=0.9,
            weight_decay=weight_decay,
            consistent_rms=0.2,
            muon_weight_dimension_numbers=_matrices,
        ),
    }
    require_choice("train.optimizer", name, optimizers)
    clip = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    return optax.chain(clip, optimizers[name])


def _kernels(params: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.ndim == 4, params)


def _matrices(params: Any) -> Any:
    """Muon orthogonalises the hidden layers' kernels. Adam takes the heads and all else."""
    as_matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)

    def dimensions(path: Any, leaf: Any) -> Any:
        in_head = any(key.key.startswith("head") for key in path)
        return as_matrix if leaf.ndim == 4 and not in_head else None

    return jax.tree.map_with_path(dimensions, params)
