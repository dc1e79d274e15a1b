"""Running an exported graph on the CPU, in OpenVINO."""

import sys
import threading
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from emface_jax.inference.runtime import Candidates, padded

_TYPES = {"float32": "f32", "bfloat16": "bf16"}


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
    batch = 1
    multiple = 1

    def __init__(self, graph: bytes, fill: Sequence[float], precision: str, threads: int) -> None:
        core = import_openvino().Core()
        if precision == "auto":
            native = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
            precision = "bfloat16" if native else "float32"
        options = {"INFERENCE_PRECISION_HINT": _TYPES[precision], "INFERENCE_NUM_THREADS": threads}
        self._request = core.compile_model(
            core.read_model(graph), "CPU", options
        ).create_infer_request()
        self._fill, self._lock = fill, threading.Lock()
        self.name = f"openvino {precision}"

    def __call__(self, images: Sequence[np.ndarray], threshold: float) -> list[Candidates]:
        return [self._run(padded(image, self.multiple, self._fill), threshold) for image in images]

    def _run(self, image: np.ndarray, threshold: float) -> Candidates:
        with self._lock:
            outputs = self._request.infer([image[None]], share_inputs=True, share_outputs=True)
            return Candidates.above(threshold, outputs[0][0], outputs[1][0], image.shape[:2])
