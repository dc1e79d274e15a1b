"""Running an exported graph on the CPU, in OpenVINO."""

import itertools
import platform
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from emface_jax.cores import usable_cores
from emface_jax.errors import EmfaceError
from emface_jax.faces import Faces
from emface_jax.inference.decoding import Piece, Search, faces_in
from emface_jax.inference.graph_cache import cached_graph
from emface_jax.spec import ModelSpec
from emface_jax.storage.weights import Model

_TYPES = {"float32": "f32", "bfloat16": "bf16"}
_KEPT_KERNELS = 256  # enough for one image's passes; the default grows past 1 GB over many shapes
_STEADY_CALLS = 8
_MOST_WORKERS = 8  # each holds a compiled copy and a decoded image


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


class OpenVinoRuntime:
    """One image gets all of the threads. In bulk, each image gets its share, which wastes less."""

    batch = 1

    def __init__(self, graph: bytes, spec: ModelSpec, precision: str, threads: int) -> None:
        self._core, self._spec = import_openvino().Core(), spec
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        floats = "bfloat16" if "BF16" in capabilities else "float32"
        precision = floats if precision == "auto" else precision
        self._float_type = _TYPES[floats if precision == "int8" else precision]
        self._model = self._core.read_model(graph)
        self._threads = threads or usable_cores()
        self._idle: dict[tuple[int, bool], list[Any]] = defaultdict(list)
        self._compiling = threading.Lock()
        self._calls = itertools.count()
        self.name, self.workers = f"openvino {precision}", min(self._threads, _MOST_WORKERS)
        self._turns = {
            self._threads // callers: threading.Semaphore(callers) for callers in (1, self.workers)
        }

    def __call__(self, pieces: Sequence[Piece], search: Search, in_bulk: bool) -> list[Faces]:
        found, threads = [], self._threads // (self.workers if in_bulk else 1)
        # A change of shape costs a millisecond. So once a detector is in steady use, the shrunken
        # passes get a compiled copy of their own, and a camera's frames cause fewer changes.
        steady = not in_bulk and next(self._calls) >= _STEADY_CALLS
        for index, piece in enumerate(pieces):
            pixels = np.ascontiguousarray(piece.pixels)
            with self._request(threads, steady and index > 0) as request:
                results = request.infer([pixels[None]], share_inputs=True, share_outputs=True)
                outputs = [values[0].T for values in results.to_tuple()]
                found.append(faces_in(self._spec, piece, pixels.shape, outputs, search))
        return found

    @contextmanager
    def _request(self, threads: int, shrunken: bool) -> Iterator[Any]:
        """A compiled copy that nobody else is using. Callers wait while all threads are busy."""
        idle = self._idle[threads, shrunken]
        with self._turns[threads]:
            with self._compiling:
                request = idle.pop() if idle else self._compile(threads)
            yield request
            idle.append(request)

    def _compile(self, threads: int) -> Any:
        options = {
            "INFERENCE_PRECISION_HINT": self._float_type,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": str(_KEPT_KERNELS),
        }
        return self._core.compile_model(self._model, "CPU", options).create_infer_request()


def open_openvino(model: Model, precision: str, threads: int) -> OpenVinoRuntime:
    """`auto` is int8 for a bundled model on x86, and otherwise the quickest float type."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if precision == "auto" and on_x86 and "int8" in model.graphs:
        precision = "int8"
    if precision == "int8" and "int8" not in model.graphs:
        raise EmfaceError("only the bundled models have int8 graphs")
    graph = model.graphs["int8"].read_bytes() if precision == "int8" else cached_graph(model)
    return OpenVinoRuntime(graph, model.spec, precision, threads)
