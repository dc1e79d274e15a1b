"""Running a network in JAX, in batches of padded images."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from emface_jax.inference.runtime import Candidates, padded
from emface_jax.models.layers import Mode, compute_dtype
from emface_jax.models.network import predict
from emface_jax.spec import ModelSpec
from emface_jax.storage.weights import Model

BUCKET = 128  # sides are padded to a multiple of this, since every new shape compiles
_KEPT_PROGRAMS = 64
_ACCELERATOR_BATCH = 8
_BATCH_PIXELS = 2**23


class JaxRuntime:
    def __init__(self, model: Model, precision: str) -> None:
        self._spec, self._mode = model.spec, Mode(dtype=compute_dtype(precision))
        self._variables = jax.device_put(model.variables, jax.local_devices()[0])
        self.name = f"jax {self._mode.dtype}"
        self.batch = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH

    def __call__(self, images: Sequence[np.ndarray], threshold: float) -> list[Candidates]:
        by_shape = defaultdict(list)
        for index, image in enumerate(images):
            image = padded(image, BUCKET, self._spec.model.mean)
            by_shape[image.shape].append((index, image))
        started = []
        for shape, group in by_shape.items():
            full = max(1, min(self.batch, _BATCH_PIXELS // (shape[0] * shape[1])))
            while group:  # full batches and then single images, so a shape compiles at most twice
                size = full if len(group) >= full else 1
                (indices, pixels), group = zip(*group[:size], strict=True), group[size:]
                program = _program(self._spec, self._mode, (size, *shape))
                started.append((indices, shape[:2], program(self._variables, np.stack(pixels))))
        found = {}
        for indices, shape, outputs in started:
            for index, offsets, scores in zip(indices, *jax.device_get(outputs), strict=True):
                found[index] = Candidates.above(threshold, offsets, scores, shape)
        return [found[index] for index in range(len(images))]


@functools.lru_cache(_KEPT_PROGRAMS)
def _program(spec: ModelSpec, mode: Mode, shape: tuple[int, ...]) -> Callable[..., Any]:
    """A function of its own for each shape, whose compiled code goes when the cache drops it."""
    return jax.jit(lambda variables, pixels: predict(spec, variables, pixels, mode))
