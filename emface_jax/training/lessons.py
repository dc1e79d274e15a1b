"""What a teacher makes of a batch of crops, in JAX or in OpenVINO."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import onnx

from emface_jax.cores import usable_cores
from emface_jax.deploy.int8 import quantised
from emface_jax.export.raw import trace_onnx
from emface_jax.inference.openvino_runtime import import_openvino
from emface_jax.models.layers import Mode, Variables
from emface_jax.models.network import run_network
from emface_jax.spec import ModelSpec
from emface_jax.storage.weights import Model

Lesson = dict[str, Any]  # its names differ from a batch's, so that it can travel in one

_TAUGHT_STAGES = 1, 2  # the backbone's, at strides 8 and 16
_CORES_FOR_A_THREAD = 3  # the step runs meanwhile, and has more to do


def lesson(spec: ModelSpec, variables: Variables, pixels: jax.Array, mode: Mode = Mode()) -> Lesson:
    outputs = run_network(spec, variables, pixels, mode)
    values = {"taught_offsets": outputs.offsets, "taught_scores": outputs.scores}
    if outputs.landmarks is not None:
        values["taught_landmarks"] = outputs.landmarks
    stages = (stage for stage in _TAUGHT_STAGES if stage < len(outputs.features))
    return values | {f"taught_features{stage}": outputs.features[stage] for stage in stages}


def in_openvino(
    teacher: Model, precision: str, typical: Iterable[np.ndarray]
) -> Callable[[np.ndarray], Lesson]:
    """For training on a CPU. `auto` is int8, with its ranges measured on the `typical` crops."""

    def traced(variables: Variables, pixels: jax.Array) -> Lesson:
        return lesson(teacher.spec, variables, pixels)

    core = import_openvino().Core()
    options: dict[str, Any] = {
        "INFERENCE_NUM_THREADS": max(1, usable_cores() // _CORES_FOR_A_THREAD),
        "ENABLE_CPU_PINNING": False,
    }
    if precision == "float32":
        options["INFERENCE_PRECISION_HINT"] = "f32"
    graph = trace_onnx(traced, teacher.variables, "", fold=True, half=False)
    names = [output.name for output in onnx.load_from_string(graph).graph.output]
    if precision == "auto":
        graph = quantised(graph, typical)
    network = core.compile_model(core.read_model(graph), "CPU", options)

    def run(crops: np.ndarray) -> Lesson:
        results = [network(crop[None]) for crop in crops]  # one at a time stays in the CPU's cache
        return {
            name: np.stack([np.moveaxis(each[name][0], 0, -1) for each in results])
            for name in names
        }

    return run
