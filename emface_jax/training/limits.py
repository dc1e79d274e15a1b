"""The values that a config's fields may take."""

import math

import jax
from ml_collections import ConfigDict

from emface_jax.errors import EmfaceError
from emface_jax.spec import ModelSpec, parse_spec

_RANGES = {
    (0, 2**32 - 1): "train.seed",
    (16, 8192): "data.image_size",
    (0, 1024): "data.threads data.processes",
    (1, 1_000_000_000): "train.steps train.batch_size train.accumulation train.log_every "
    "train.checkpoint_every train.keep_checkpoints train.least_warmup_steps",
    (0, 1): "train.warmup train.cooldown train.solo train.average_decay train.drops data.turned "
    "data.tilted data.portraits data.degraded data.backgrounds data.mosaics",
    (0, math.inf): "train.learning_rate train.weight_decay train.clip_norm train.max_minutes "
    "train.eval_every train.anchor_quota train.backbone_stages train.landmark_weight "
    "train.background_weight data.min_face data.large_every",
}


def check_limits(config: ConfigDict) -> None:
    parse_spec(ModelSpec, config)  # which checks `model` and `detect`
    for (least, most), names in _RANGES.items():
        for name in names.split():
            given = config[name]
            for value in given if isinstance(given, tuple | list) else [given]:
                if not isinstance(value, int | float) or not least <= value <= most:
                    limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                    raise EmfaceError(f"{name} must be {limits}, not {value!r}")
    train = config.train
    if train.batch_size % (jax.device_count() * train.accumulation):
        raise EmfaceError(
            f"train.batch_size {train.batch_size} does not divide among {jax.device_count()} "
            f"devices with train.accumulation {train.accumulation}"
        )
