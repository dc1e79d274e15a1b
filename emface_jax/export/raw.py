"""The network alone as an ONNX graph: from pixels to values for each anchor."""

import json
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from onnx import TensorProto, helper

from emface_jax.export.graph import Graph
from emface_jax.export.translate import Translator
from emface_jax.models.network import predict, require_fit
from emface_jax.storage.weights import Model
from emface_jax.version import __version__

FORMAT_VERSION = 2
_RAW_OUTPUTS = "offsets", "scores", "landmarks"
_OPSET, _IR_VERSION = 18, 8
_TRACED_SHAPE = (1, 320, 448, 3)  # no size from it reaches the graph


def export_raw(model: Model, *, fold: bool = True, half: bool = False) -> bytes:
    """The graph of `predict`, for any batch, height and width. `half` stores kernels as float16."""
    require_fit(model.spec.model, model.variables)
    return trace_onnx(  # JAX would sort a plain dict's names, and the outputs' order is fixed
        lambda *inputs: OrderedDict(zip(_RAW_OUTPUTS, predict(model.spec, *inputs), strict=False)),
        model.variables,
        json.dumps({"format_version": FORMAT_VERSION, **model.header()}),
        fold=fold,
        half=half,
    )


def trace_onnx(
    function: Callable[..., Any], variables: Any, metadata: str, *, fold: bool, half: bool
) -> bytes:
    """Translate a function from variables and RGB bytes to a dict of outputs."""
    pixels = jax.ShapeDtypeStruct(_TRACED_SHAPE, np.uint8)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(variables, pixels)
    graph = Graph(half)
    translator = Translator(graph, fold)
    weights = map(np.asarray, jax.tree.leaves(variables))
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        results = translator.run(jaxpr, *weights, translator.image_input("images"))
    outputs = []
    for (name, traced), value in zip(shapes.items(), results, strict=True):
        graph.node("Identity", value, name=name)
        places = ["anchors"] if traced.ndim == 3 else [None, None]
        shape: list[Any] = ["batch", traced.shape[-1], *places]
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    shape = ["batch", "height", "width", 3]
    inputs = [helper.make_tensor_value_info("images", TensorProto.UINT8, shape)]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "emface", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="emface-jax",
        producer_version=__version__,
    )
    helper.set_model_props(proto, {"emface": metadata})
    return bytes(proto.SerializeToString())
