"""What runs a network, and which one to take."""

import importlib.util
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from emface_jax.errors import EmfaceError, require_choice
from emface_jax.storage.weights import Model

RUNTIMES = ("auto", "openvino", "jax")
PRECISIONS = ("auto", "float32", "bfloat16", "int8")


class Candidates(NamedTuple):
    """The anchors that score above a threshold."""

    indices: np.ndarray  # [N], among the anchors of an image of `shape`
    offsets: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N]
    shape: tuple[int, ...]  # height and width, with any padding

    @classmethod
    def above(
        cls, threshold: float, offsets: np.ndarray, scores: np.ndarray, shape: tuple[int, ...]
    ) -> "Candidates":
        """From one image's offsets [A, 4] and scores [A, 1]. It shares no memory with them."""
        indices = np.flatnonzero(scores > threshold)
        return cls(indices, offsets[indices], scores.take(indices), shape)


class Runtime(Protocol):
    """Safe to call from several threads."""

    name: str  # with the precision, such as "openvino bfloat16"
    batch: int  # how many photos are worth gathering for one call

    def __call__(self, images: Sequence[np.ndarray], threshold: float) -> list[Candidates]: ...


def padded(image: np.ndarray, multiple: int, colour: Sequence[float]) -> np.ndarray:
    """The image, filled out at the right and bottom to a multiple of a size."""
    bottom, right = -image.shape[0] % multiple, -image.shape[1] % multiple
    if not bottom and not right:
        return np.ascontiguousarray(image)
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=colour)


def open_runtime(model: Model, name: str, precision: str, threads: int) -> Runtime:
    """`auto` is JAX on a GPU or TPU, and OpenVINO on a CPU. Only the chosen one is imported."""
    require_choice("the runtime", name, RUNTIMES)
    require_choice("the precision", precision, PRECISIONS)
    if threads < 0:
        raise EmfaceError(f"the number of threads must be 0 or more, not {threads}")
    if name == "jax" or (name == "auto" and _has_accelerator()):
        from emface_jax.inference.jax_runtime import JaxRuntime

        require_choice("JAX's precision", precision, PRECISIONS[:-1])
        return JaxRuntime(model, precision)
    from emface_jax.inference.openvino_runtime import open_openvino

    return open_openvino(model, precision, threads)


def _has_accelerator() -> bool:
    if not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        return False
    import jax

    return jax.default_backend() != "cpu"
