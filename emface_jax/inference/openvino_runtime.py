"""Running an exported graph on the CPU, in OpenVINO."""

import platform
import sys
import threading
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.inference.graph_cache import bundled_graph_path, cached_graph
from emface_jax.inference.runtime import Candidates, padded
from emface_jax.storage.weights import Model

_TYPES = {"float32": "f32", "bfloat16": "bf16"}
_LIGHT_BYTES = 2**20
_KEPT_KERNELS = 256  # enough for one image's passes; the default grows past 1 GB over many shapes


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, whose import sends a usage event over the network."""
    converter = "openvino.tools.ovc"
    if "openvino" not in sys.modules:
        sys.modules[converter] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if sys.modules.get(converter) is None:
            sys.modules.pop(converter, None)
    return openvino


def _has_bfloat16() -> bool:
    return "BF16" in import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoRuntime:
    batch = 1
    multiple = 1  # images are padded to a multiple of this

    def __init__(self, graph: bytes, fill: Sequence[float], precision: str, threads: int) -> None:
        core = import_openvino().Core()
        floats = "bfloat16" if _has_bfloat16() else "float32"
        precision = floats if precision == "auto" else precision
        options = {
            "INFERENCE_PRECISION_HINT": _TYPES[floats if precision == "int8" else precision],
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": str(_KEPT_KERNELS),
        }
        model = core.read_model(graph)
        # Each change of shape costs a light network a third of its time. So its shrunken passes
        # get a copy of their own, and the frames of a video cause no change.
        copies = 2 if len(graph) < _LIGHT_BYTES else 1
        self._requests = [
            core.compile_model(model, "CPU", options).create_infer_request() for _ in range(copies)
        ]
        self._fill, self._lock = fill, threading.Lock()
        self.name = f"openvino {precision}"

    def __call__(self, images: Sequence[np.ndarray], threshold: float) -> list[Candidates]:
        found = []
        for index, image in enumerate(images):
            image = padded(image, self.multiple, self._fill)
            request = self._requests[-1 if index else 0]
            with self._lock:
                outputs = request.infer([image[None]], share_inputs=True, share_outputs=True)
                offsets, scores = outputs[0][0].T, outputs[1][0].T
                found.append(Candidates.above(threshold, offsets, scores, image.shape[:2]))
        return found


def open_openvino(model: Model, precision: str, threads: int) -> OpenVinoRuntime:
    """`auto` is int8 where both the model and the processor suit it, or else the quickest float."""
    quantised = bundled_graph_path(model, int8=True)
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    # Without VNNI, x86 saturates on 8-bit kernels. Every one that has bfloat16 has VNNI.
    if precision == "auto" and on_x86 and quantised.is_file() and _has_bfloat16():
        precision = "int8"
    if precision == "int8" and not quantised.is_file():
        raise EmfaceError("only the bundled model, on its own branch, has an int8 graph")
    graph = quantised.read_bytes() if precision == "int8" else cached_graph(model)
    return OpenVinoRuntime(graph, model.spec.model.mean, precision, threads)
