"""An ONNX graph from an image to its final faces, as `Detector` finds them.

It wraps the raw graph in a loop over the pyramid's passes, each followed by decoding and NMS.
"""

import dataclasses
import json
import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from emface_jax.anchors import FIRST_STRIDE
from emface_jax.boxes import CENTRE_VARIANCE, MAX_LOG_GROWTH, SIZE_VARIANCE
from emface_jax.export.graph import Graph, Tensor
from emface_jax.faces import LANDMARKS
from emface_jax.inference.passes import CLEAR_FACE, DETAIL_POWER, UNSURE_WEIGHT, largest_scale
from emface_jax.spec import DetectSpec, ModelSpec

_FLOAT, _INT = TensorProto.FLOAT, TensorProto.INT64
_SCORE = 4  # the faces are rows of a box, a score, any landmarks and their detail
_NO_LIMIT = 2**31 - 1


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _floats(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def _columns(graph: Graph, rows: Tensor, start: int, stop: int) -> Tensor:
    return graph.node("Slice", rows, _ints(start), _ints(stop), _ints(-1))


def _rows(graph: Graph, rows: Tensor, wanted: Tensor) -> Tensor:
    return graph.node(
        "Gather", rows, graph.node("Reshape", graph.node("NonZero", wanted), _ints(-1))
    )


class _Pass(NamedTuple):
    """The values of one turn of the loop."""

    scale: Tensor
    is_first: Tensor
    has_next: Tensor


def completed(raw: bytes, spec: ModelSpec, min_face: float = 0) -> bytes:
    model = onnx.load_from_string(raw)
    width = _SCORE + 2 + 2 * LANDMARKS * spec.model.head.landmarks
    graph, first_scale = Graph(prefix="all/"), largest_scale(spec, min_face)
    node = graph.node
    size = node("Cast", node("Shape", Tensor("images"), start=1, end=3), to=_FLOAT)
    pixels = node("Transpose", Tensor("images"), perm=(0, 3, 1, 2))
    state = pixels, _floats(first_scale), np.zeros((0, width), np.float32)
    body = _loop_body(model.graph, spec, size, width)
    *_, found = graph.nodes_of(3, "Loop", _ints(_NO_LIMIT)[0], np.array(True), *state, body=body)
    faces = _suppressed(graph, found, spec.detect, width)
    scores = node("Gather", faces, _ints(_SCORE)[0], axis=1)
    faces = _rows(graph, faces, node("Greater", scores, _floats(spec.detect.threshold)))
    node("Identity", _columns(graph, faces, 0, _SCORE), name="boxes")
    node("Gather", faces, _ints(_SCORE)[0], axis=1, name="scores")
    shapes: dict[str, list[str | int]] = {"boxes": ["faces", 4], "scores": ["faces"]}
    if spec.model.head.landmarks:
        points = _columns(graph, faces, _SCORE + 1, width - 1)
        node("Reshape", points, _ints(-1, LANDMARKS, 2), name="landmarks")
        shapes["landmarks"] = ["faces", LANDMARKS, 2]
    image = helper.make_tensor_value_info("images", TensorProto.UINT8, [1, "height", "width", 3])
    outputs = [helper.make_tensor_value_info(name, _FLOAT, shape) for name, shape in shapes.items()]
    model.graph.CopyFrom(
        helper.make_graph(graph.nodes, "emface", [image], outputs, graph.constants)
    )
    (metadata,) = model.metadata_props
    settings = {"detect": dataclasses.asdict(spec.detect), "complete": True, "min_face": min_face}
    metadata.value = json.dumps(json.loads(metadata.value) | settings)
    return bytes(model.SerializeToString())


def _loop_body(
    network: onnx.GraphProto, spec: ModelSpec, size: Tensor, width: int
) -> onnx.GraphProto:
    """One pass. It hands its view, the next scale and all of the faces so far to the next."""
    graph, detect = Graph(prefix="pass/"), spec.detect
    node, scale = graph.node, Tensor("scale")
    long_side = node("Mul", node("ReduceMax", size, keepdims=0), scale)
    one = _Pass(
        scale,
        node("Equal", Tensor("turn"), _ints(0)[0]),
        node("Greater", long_side, _floats(detect.pass_fit), name="has_next"),
    )
    view_size = node("Max", node("Round", node("Mul", size, scale)), _floats(1))
    view = _resized(graph, Tensor("earlier_view"), view_size, name="view")
    outputs = _splice(graph, network, node("Transpose", view, perm=(0, 2, 3, 1)))
    faces = _suppressed(graph, _candidates(graph, spec, outputs, view_size), detect, width)
    faces = _trusted(graph, _in_image(graph, faces, size, view_size, width), one, detect)
    node("Concat", Tensor("earlier_faces"), faces, axis=0, name="faces")
    node("Div", scale, _floats(detect.pass_step), name="next_scale")
    kinds = TensorProto.BOOL, TensorProto.UINT8, _FLOAT, _FLOAT
    shapes: list[Any] = [[], [1, 3, None, None], [], [None, width]]

    def described(*names: str) -> list[onnx.ValueInfoProto]:
        return list(map(helper.make_tensor_value_info, names, kinds, shapes, strict=True))

    turn = helper.make_tensor_value_info("turn", _INT, [])
    inputs = [turn, *described("go_on", "earlier_view", "scale", "earlier_faces")]
    results = described("has_next", "view", "next_scale", "faces")
    return helper.make_graph(graph.nodes, "pass", inputs, results, graph.constants)


def _splice(graph: Graph, network: onnx.GraphProto, pixels: Tensor) -> list[Tensor]:
    """Add the raw graph's nodes, reading `pixels`."""
    network = onnx.compose.add_prefix_graph(network, "network/")
    graph.node("Identity", pixels, name=network.input[0].name)
    graph.nodes += network.node
    graph.constants += network.initializer
    return [Tensor(output.name) for output in network.output]


def _resized(graph: Graph, pixels: Tensor, size: Tensor, name: str) -> Tensor:
    """As `pixels.resized` does it: by halves, and then the rest of the way."""
    inner = Graph(prefix="halving/")

    def sides_of(graph: Graph, image: Tensor) -> Tensor:
        return graph.node("Cast", graph.node("Shape", image, start=2), to=_FLOAT)

    def too_large(graph: Graph, image: Tensor) -> Tensor:
        excess = graph.node("Sub", sides_of(graph, image), graph.node("Add", size, size))
        return graph.node("Greater", graph.node("ReduceMax", excess, keepdims=0), _floats(1))

    def resize(graph: Graph, image: Tensor, sides: Tensor, name: str) -> Tensor:
        shape = graph.node("Concat", _ints(1, 3), graph.node("Cast", sides, to=_INT), axis=0)
        floats = graph.node("Cast", image, to=_FLOAT)
        smooth = graph.node("Resize", floats, None, None, shape, mode="linear")
        rounded = graph.node("Add", smooth, _floats(0.5))
        return graph.node("Cast", rounded, to=TensorProto.UINT8, name=name)

    half = inner.node("Ceil", inner.node("Mul", sides_of(inner, Tensor("larger")), _floats(0.5)))
    smaller = resize(inner, Tensor("larger"), inner.node("Max", half, size), "smaller")
    inner.node("Identity", too_large(inner, smaller), name="halve_again")
    info, shape = helper.make_tensor_value_info, [1, 3, None, None]
    body = helper.make_graph(
        inner.nodes,
        "halving",
        [
            info("halvings", _INT, []),
            info("halve", TensorProto.BOOL, []),
            info("larger", TensorProto.UINT8, shape),
        ],
        [info("halve_again", TensorProto.BOOL, []), info("smaller", TensorProto.UINT8, shape)],
        inner.constants,
    )
    near = graph.node("Loop", _ints(_NO_LIMIT)[0], too_large(graph, pixels), pixels, body=body)
    return resize(graph, near, size, name)


def _candidates(graph: Graph, spec: ModelSpec, outputs: list[Tensor], view_size: Tensor) -> Tensor:
    """The rows of the anchors above the threshold, as `decoding.decoded` gives them."""
    node = graph.node
    passing = node(
        "Greater", node("Reshape", outputs[1], _ints(-1)), _floats(spec.detect.threshold)
    )
    indices = node("Reshape", node("NonZero", passing), _ints(-1))
    offsets, scores, *points = (
        node("Transpose", node("Squeeze", node("Gather", values, indices, axis=2), _ints(0)))
        for values in outputs
    )
    middle, sides = _anchors(graph, spec, indices, view_size)
    step = node("Mul", sides, _floats(CENTRE_VARIANCE))
    centre = node("Add", middle, node("Mul", _columns(graph, offsets, 0, 2), step))
    growth = node("Mul", _columns(graph, offsets, 2, 4), _floats(SIZE_VARIANCE))
    growth = node("Exp", node("Min", growth, _floats(MAX_LOG_GROWTH)))
    half = node("Mul", node("Mul", sides, growth), _floats(0.5))
    parts = [node("Sub", centre, half), node("Add", centre, half), scores]
    for marks in points:
        middles, steps = (node("Concat", *[x] * LANDMARKS, axis=1) for x in (middle, step))
        parts.append(node("Add", middles, node("Mul", marks, steps)))
    alike = node("Add", node("Mul", scores, _floats(0)), _floats(1))  # in detail, within a pass
    return node("Concat", *parts, alike, axis=1)


def _anchors(
    graph: Graph, spec: ModelSpec, indices: Tensor, view_size: Tensor
) -> tuple[Tensor, Tensor]:
    """The centres and sides of some anchors, as `anchors.anchor_boxes` gives them."""
    node, anchors = graph.node, spec.model.anchors
    strides = _floats(FIRST_STRIDE << np.arange(len(anchors.sizes)))[:, None]
    grids = node("Cast", node("Ceil", node("Div", view_size, strides)), to=_INT)
    rows, columns = (node("Gather", grids, _ints(axis)[0], axis=1) for axis in (0, 1))
    cells = node("Mul", rows, columns)
    starts = node("CumSum", cells, _ints(0)[0], exclusive=1)
    reached = node("GreaterOrEqual", node("Unsqueeze", indices, _ints(1)), starts)
    level = node(
        "Sub", node("ReduceSum", node("Cast", reached, to=_INT), _ints(1), keepdims=0), _ints(1)
    )
    cell, across = (
        node("Sub", indices, node("Gather", starts, level)),
        node("Gather", columns, level),
    )
    place = (node("Unsqueeze", node(kind, cell, across), _ints(1)) for kind in ("Mod", "Div"))
    middle = node("Add", node("Cast", node("Concat", *place, axis=1), to=_FLOAT), _floats(0.5))
    sides = node("Gather", _floats(np.outer(anchors.sizes, anchors.shape)), level)
    return node("Mul", middle, node("Gather", strides, level)), sides


def _in_image(graph: Graph, faces: Tensor, size: Tensor, view_size: Tensor, width: int) -> Tensor:
    """Scale a view's rows to the image, and clip their boxes."""
    node, marks = graph.node, (width - _SCORE - 2) // 2
    # For each column: the height, the width, or neither.
    scaled = _ints(1, 0, 1, 0, 2, *[1, 0] * marks, 2)
    clipped = _ints(1, 0, 1, 0, 2, *[2, 2] * marks, 2)
    factors = node("Concat", node("Div", size, view_size), _floats([1]), axis=0)
    most = node("Gather", node("Concat", size, _floats([math.inf]), axis=0), clipped)
    least = _floats(np.where(clipped < 2, 0, -math.inf))
    return node(
        "Min", node("Max", node("Mul", faces, node("Gather", factors, scaled)), least), most
    )


def _areas(graph: Graph, boxes: Tensor) -> Tensor:
    sides = graph.node(
        "Relu", graph.node("Sub", _columns(graph, boxes, 2, 4), _columns(graph, boxes, 0, 2))
    )
    return graph.node("Mul", _columns(graph, sides, 0, 1), _columns(graph, sides, 1, 2))


def _trusted(graph: Graph, faces: Tensor, one: _Pass, detect: DetectSpec) -> Tensor:
    """The rows that a pass is trusted with, weighed as `Pass.weighed` does it."""
    node = graph.node
    size = node("Mul", node("Sqrt", node("Reshape", _areas(graph, faces), _ints(-1))), one.scale)
    least = node("Where", one.is_first, _floats(0), _floats(detect.pass_faces[0]))
    most = node("Where", one.has_next, _floats(detect.pass_faces[1]), _floats(math.inf))
    within = node("And", node("Greater", size, least), node("LessOrEqual", size, most))
    detail = node("Pow", node("Clip", size, _floats(1), _floats(CLEAR_FACE)), _floats(DETAIL_POWER))
    is_sure = node("GreaterOrEqual", size, _floats(detect.last_pass_sure_size))
    is_sure = node("Or", is_sure, node("Or", one.is_first, one.has_next))
    weight = node("Where", is_sure, _floats(1), _floats(UNSURE_WEIGHT))
    scores = node("Mul", node("Gather", faces, _ints(_SCORE)[0], axis=1), weight)
    scores, detail = (node("Unsqueeze", x, _ints(1)) for x in (scores, node("Div", detail, weight)))
    boxes, points = _columns(graph, faces, 0, _SCORE), _columns(graph, faces, _SCORE + 1, -1)
    faces = node("Concat", boxes, scores, points, detail, axis=1)
    return _rows(graph, faces, within)


def _suppressed(graph: Graph, faces: Tensor, detect: DetectSpec, width: int) -> Tensor:
    """The rows that NMS keeps, best first, with `nms.suppress`'s voting if the model votes."""
    node = graph.node
    # A row that scores 0 and overlaps nothing keeps every tensor here from being empty.
    faces = node("Concat", faces, np.zeros((1, width), np.float32), axis=0)
    boxes, scores = _columns(graph, faces, 0, _SCORE), _columns(graph, faces, _SCORE, _SCORE + 1)
    batch = node("Unsqueeze", boxes, _ints(0)), node("Reshape", scores, _ints(1, 1, -1))
    chosen = node("NonMaxSuppression", *batch, _ints(_NO_LIMIT), _floats([detect.nms_iou]))
    rows = node("Gather", chosen, _ints(2)[0], axis=1)
    kept = node("Gather", faces, rows)
    if detect.vote:
        ours = node("Unsqueeze", node("Gather", boxes, rows), _ints(1))
        low, high = node("Max", ours, boxes), node("Min", ours, boxes)
        shared = node("Concat", _columns(graph, low, 0, 2), _columns(graph, high, 2, 4), axis=-1)
        shared = _areas(graph, shared)
        union = node("Sub", node("Add", _areas(graph, ours), _areas(graph, boxes)), shared)
        covers = node("Greater", shared, node("Mul", union, _floats(detect.nms_iou)))
        covers = node("Cast", covers, to=_FLOAT)
        earlier = node("CumSum", covers, _ints(0)[0], exclusive=1)  # a box votes for the best only
        votes = node("Mul", node("Relu", node("Sub", covers, earlier)), scores)
        detailed = node("Mul", votes, _columns(graph, faces, width - 1, width))
        columns = np.arange(width)
        for weights, theirs in (votes, columns < _SCORE), (detailed, columns > _SCORE):
            weights = node("Squeeze", weights, _ints(2))
            totals = node("Max", node("ReduceSum", weights, _ints(1)), _floats(1e-12))
            kept = node("Where", theirs, node("Div", node("MatMul", weights, faces), totals), kept)
    return node("Slice", kept, _ints(0), _ints(-1), _ints(0))
