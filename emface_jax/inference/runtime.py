"""What runs a network, and which one to take."""

import importlib.util
import logging
from collections.abc import Sequence
from typing import Protocol

from emface_jax.errors import EmfaceError, first_line, require_choice
from emface_jax.faces import Faces
from emface_jax.inference.decoding import Piece, Search
from emface_jax.requirements import needing
from emface_jax.storage.weights import Model

RUNTIMES = ("auto", "openvino", "jax")
PRECISIONS = ("auto", "float32", "bfloat16", "int8")

log = logging.getLogger(__name__)


class Runtime(Protocol):
    """Safe to call from several threads."""

    name: str  # with the precision, such as "openvino bfloat16"
    batch: int  # how many photos are worth gathering for one call
    workers: int  # how many calls are worth making at once

    def __call__(self, pieces: Sequence[Piece], search: Search, in_bulk: bool) -> list[Faces]:
        """Each piece's faces, in its own frame. `in_bulk`: throughput counts, and not latency."""


def open_runtime(model: Model, name: str, precision: str, threads: int) -> Runtime:
    """`auto` is JAX on a GPU or TPU, and OpenVINO on a CPU. Only the chosen one is imported."""
    require_choice("the runtime", name, RUNTIMES)
    require_choice("the precision", precision, PRECISIONS)
    if threads < 0:
        raise EmfaceError(f"the number of threads must be 0 or more, not {threads}")
    if name == "auto" and model.spec.model.has_own_parts:
        name = "jax"  # such a part may use operations that have no translation into a graph
    if name == "jax" or (name == "auto" and precision != "int8" and _has_accelerator()):
        with needing("everything", "the JAX runtime"):
            from emface_jax.inference.jax_runtime import JaxRuntime

        require_choice("JAX's precision", precision, PRECISIONS[:-1])
        return JaxRuntime(model, precision)
    from emface_jax.inference.openvino_runtime import open_openvino

    return open_openvino(model, precision, threads)


def has_accelerator_plugin() -> bool:
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def _has_accelerator() -> bool:
    if not has_accelerator_plugin():
        return False
    import jax

    try:
        if jax.default_backend() == "cpu":
            log.warning("JAX has an accelerator's plugin but finds no device; using the CPU")
            return False
        (jax.numpy.ones(1) + 1).block_until_ready()  # a driver may fail only when it first compiles
    except (RuntimeError, AssertionError) as error:
        log.warning("The accelerator failed to start, so the CPU is used: %s", first_line(error))
        jax.config.update("jax_platforms", "cpu")  # making a model's graph needs JAX to start
        return False
    return True
