"""Running a network in JAX, in batches of padded pieces, with NMS on the device."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emface_jax.anchors import anchor_boxes
from emface_jax.faces import Faces
from emface_jax.inference.decoding import Piece, Search, faces_in
from emface_jax.inference.device_nms import Suppressed, suppress_on_device
from emface_jax.models.layers import Mode, Variables, compute_dtype
from emface_jax.models.network import predict, require_fit
from emface_jax.pixels import padded_to
from emface_jax.spec import ModelSpec
from emface_jax.storage.files import cache_dir
from emface_jax.storage.weights import Model

# Every new shape compiles, so sides are padded: on a CPU to a multiple, and on an accelerator,
# where compiling is slow and pixels are cheap, to one of a few sizes.
CPU_MULTIPLE = 128
_SIDES = (256, 768, 1024, 1536, 2048)
_KEPT_PROGRAMS = 64
GATHERED_PHOTOS = 64
_LARGEST_BATCH, _BATCH_PIXELS = 32, 2**22


class Batch(NamedTuple):
    pieces: list[int]
    shape: tuple[int, int, int]  # the count, with blank pieces that fill it, the height and width


def plan_batches(
    shapes: Sequence[Sequence[int]], accelerated: bool, in_bulk: bool
) -> Iterator[Batch]:
    """Group pieces of these heights and widths. In bulk, a padded shape has one batch size."""
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        height, width = (_padded_side(side, accelerated) for side in shape[:2])
        if accelerated:  # panoramas are too rare to be worth programs of their own
            height = max(height, min(width, _SIDES[1]))
        groups[height, width].append(index)
    for (height, width), group in groups.items():
        full = max(1, min(_LARGEST_BATCH, _BATCH_PIXELS // (height * width)))
        size = full if accelerated and in_bulk else 1
        for start in range(0, len(group), size):
            yield Batch(group[start : start + size], (size, height, width))


def _padded_side(side: int, accelerated: bool) -> int:
    if not accelerated:
        return side + -side % CPU_MULTIPLE
    return next((size for size in _SIDES if size >= side), side + -side % _SIDES[-1])


class JaxRuntime:
    workers = 1

    def __init__(self, model: Model, precision: str) -> None:
        require_fit(model.spec.model, model.variables)
        self._spec, self._mode = model.spec, Mode(dtype=compute_dtype(precision))
        self._variables = jax.device_put(model.variables, jax.local_devices()[0])
        self.name = f"jax {self._mode.dtype}"
        self.accelerated = jax.default_backend() != "cpu"
        self.batch = GATHERED_PHOTOS if self.accelerated else 1
        if self.accelerated and not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "programs"))

    def __call__(self, pieces: Sequence[Piece], search: Search, in_bulk: bool) -> list[Faces]:
        found: dict[int, Faces] = {}
        shapes = [piece.pixels.shape for piece in pieces]
        batches = plan_batches(shapes, self.accelerated, in_bulk)
        started = [(batch, self._start(batch, pieces, search)) for batch in batches]
        for batch, (suppressed, outputs) in started:
            fields, stays, passing = jax.device_get(suppressed)
            for row, index in enumerate(batch.pieces):
                if passing[row] <= min(stays.shape[1], search.most or stays.shape[1]):
                    faces = Faces(*(None if x is None else x[row] for x in fields))  # type: ignore[arg-type]
                    found[index] = faces.select(stays[row])
                else:
                    whole = [np.asarray(values)[row] for values in outputs]
                    found[index] = faces_in(
                        self._spec, pieces[index], batch.shape[1:], whole, search
                    )
        return [found[index] for index in range(len(pieces))]

    def _start(self, batch: Batch, pieces: Sequence[Piece], search: Search) -> Any:
        pixels, cores = np.zeros((*batch.shape, 3), np.uint8), np.zeros((batch.shape[0], 4), "f4")
        for row, index in enumerate(batch.pieces):
            pixels[row] = padded_to(pieces[index].pixels, *batch.shape[1:], self._spec.model.mean)
            cores[row] = pieces[index].core
        program = _program(self._spec, self._mode, batch.shape)
        results = program(self._variables, pixels, cores, np.float32(search.threshold))
        for values in jax.tree.leaves(results[0]):
            values.copy_to_host_async()
        return results


@functools.lru_cache(_KEPT_PROGRAMS)
def _program(spec: ModelSpec, mode: Mode, shape: tuple[int, int, int]) -> Callable[..., Any]:
    """A function of its own for each shape, whose compiled code goes when the cache drops it."""

    def detect(
        variables: Variables, pixels: jax.Array, cores: jax.Array, threshold: jax.Array
    ) -> tuple[Suppressed, tuple[jax.Array, ...]]:
        outputs = predict(spec, variables, pixels, mode)
        anchors = jnp.asarray(anchor_boxes(spec.model.anchors, *shape[1:]))
        each = jax.vmap(functools.partial(suppress_on_device, spec.detect), (0, None, 0, None))
        return each(outputs, anchors, cores, threshold), outputs

    return jax.jit(detect)
