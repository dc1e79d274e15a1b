"""Rewriting a raw graph so that it never asks for a tensor's shape.

OpenCV 4 answers that question once, while loading, as if every image had one pixel. Its results
are then wrong, with no error. Here each map counts its own rows and columns, by adding up ones.
"""

import numpy as np
import onnx
from onnx import helper

from emface_jax.export.graph import Graph, Tensor

_SPATIAL_AXES = 2, 3


def without_shapes(raw: bytes) -> bytes:
    model = onnx.load_from_string(raw)
    old, graph = model.graph, Graph(prefix="portable_")
    measured: dict[str, Tensor] = {}  # for each shape, the map that has it
    for node in old.node:
        like = next((measured[name] for name in node.input if name in measured), None)
        if node.op_type == "Shape":
            measured[node.output[0]] = Tensor(node.input[0])
        elif node.op_type == "Concat":
            # While loading, OpenCV 4 takes an unknown length for 0, but for 1 after arithmetic,
            # and will not join the two.
            node.input[:] = [graph.node("Max", Tensor(x), Tensor(x)).name for x in node.input]
            graph.nodes.append(node)
        elif like is None:
            graph.nodes.append(node)
        elif node.input[0] in measured:  # a part of a shape
            measured[node.output[0]] = like
        else:
            mode = next((field.s for field in node.attribute if field.name == "mode"), b"crop")
            x = Tensor(node.input[0])
            for axis in _SPATIAL_AXES:
                x = _WAYS[mode](graph, x, like, axis)
            graph.node("Identity", x, name=node.output[0])
    constants = [*old.initializer, *graph.constants]
    read = {name for node in graph.nodes for name in node.input}
    constants = [tensor for tensor in constants if tensor.name in read]
    old.CopyFrom(helper.make_graph(graph.nodes, old.name, old.input, old.output, constants))
    return bytes(model.SerializeToString())


def _crop(graph: Graph, x: Tensor, like: Tensor, axis: int) -> Tensor:
    return _take(graph, x, _places(graph, _ones(graph, like, axis), axis), axis)


def _nearest(graph: Graph, x: Tensor, like: Tensor, axis: int) -> Tensor:
    halves = graph.node("Mul", _places(graph, _ones(graph, like, axis), axis), _number(0.5))
    return _take(graph, x, graph.node("Floor", halves), axis)


def _linear(graph: Graph, x: Tensor, like: Tensor, axis: int) -> Tensor:
    """With half-pixel centres."""
    node, half, one = graph.node, _number(0.5), _number(1)
    ones = _ones(graph, like, axis)
    before, after = (
        node("ReduceSum", each, np.array([axis])) for each in (_ones(graph, x, axis), ones)
    )
    centres = node("Mul", node("Add", _places(graph, ones, axis), half), node("Div", before, after))
    source = node("Relu", node("Sub", centres, half))
    low = node("Floor", source)
    high = node("Min", node("Add", low, one), node("Sub", before, one))
    first, second = _take(graph, x, low, axis), _take(graph, x, high, axis)
    return node("Add", first, node("Mul", node("Sub", second, first), node("Sub", source, low)))


def _number(value: float) -> np.ndarray:
    return np.full((1, 1, 1, 1), value, np.float32)


def _ones(graph: Graph, x: Tensor, axis: int) -> Tensor:
    """As many as `x` has cells along an axis, and laid along it."""
    others = np.array([other for other in range(4) if other != axis])
    line = graph.node("Slice", x, 0 * others, 0 * others + 1, others)
    return graph.node("Add", graph.node("Mul", line, _number(0)), _number(1))


def _places(graph: Graph, ones: Tensor, axis: int) -> Tensor:
    """0, 1, 2 and so on."""
    return graph.node("Sub", graph.node("CumSum", ones, np.array(axis)), ones)


def _take(graph: Graph, x: Tensor, places: Tensor, axis: int) -> Tensor:
    row = graph.node("Reshape", places, np.array([-1]))
    return graph.node("Gather", x, graph.node("Cast", row, to=onnx.TensorProto.INT64), axis=axis)


_WAYS = {b"crop": _crop, b"nearest": _nearest, b"linear": _linear}
