"""A raw graph whose convolutions work on 8-bit numbers, with ranges measured on photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from emface_jax.data.image_folder import walk_files
from emface_jax.data.images import IMAGE_SUFFIXES, load_image
from emface_jax.deploy.rounding import patch_products, rounded_rows
from emface_jax.errors import EmfaceError
from emface_jax.inference.openvino_runtime import import_openvino
from emface_jax.pixels import resized

_PHOTOS, _LONGEST_SIDE = 100, 1024
_KEPT_SHARE = 0.99999  # of a tensor's values; the rarest are clipped, so that steps are finer
# Without VNNI, x86 adds pairs of products in 16 bits, which a kernel of a full 8 bits overflows.
_KERNEL_LIMIT = 63
# The image's own bytes. At exactly 255, OpenVINO drops the step and runs the first layer in floats.
_BYTES = 0, 255.1


def calibration_photos(folder: Path) -> Iterator[np.ndarray]:
    """Some of a folder's photos, evenly spread. Every other one is shrunk, as passes are."""
    files = [path for path in walk_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise EmfaceError(f"{folder} has no photos to calibrate on")
    for number, path in enumerate(files[:: -(-len(files) // _PHOTOS)]):
        pixels = load_image(path)
        scale = min(1, _LONGEST_SIDE / max(pixels.shape)) / (1 + number % 2)
        yield resized(pixels, [max(1, round(side * scale)) for side in pixels.shape[1::-1]])


def quantised(raw: bytes, photos: Iterable[np.ndarray]) -> bytes:
    """Each convolution of a float32 graph takes its input and its kernel through 8 bits."""
    model = onnx.load_from_string(raw)
    graph = model.graph
    ranges, products = _measure(raw, [n for n in graph.node if n.op_type == "Conv"], photos)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes, rounded, input_steps = [], dict[str, str](), dict[str, float]()

    def constant(name: str, values: np.ndarray) -> str:
        constants[name] = numpy_helper.from_array(values, name)
        return name

    for node in graph.node:
        for place, name in enumerate(node.input):
            if name in rounded:  # no reader is left for the floats, so they are never stored
                node.input[place] = f"{name}_bytes" if node.op_type == "Shape" else rounded[name]
        if node.op_type == "Conv":
            name = node.input[1]
            kernel = numpy_helper.to_array(constants.pop(name))
            steps = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)), 1e-12) / _KERNEL_LIMIT
            rows = kernel.reshape(len(kernel), -1) / steps[:, None]
            whole = rounded_rows(rows, products[name], _KERNEL_LIMIT)
            parts = (
                constant(f"{name}_bytes", whole.reshape(kernel.shape)),
                constant(f"{name}_step", steps.astype(np.float32)),
                constant(f"{name}_zero", np.zeros(len(steps), np.int8)),
            )
            nodes.append(helper.make_node("DequantizeLinear", parts, [name], axis=0))
            # Some runtimes round a bias to the products' steps. Done here, all of them agree.
            unit = steps * input_steps[node.input[0]]
            for bias in node.input[2:]:
                values = numpy_helper.to_array(constants[bias])
                constant(bias, ((values / unit).round() * unit).astype(np.float32))
        nodes.append(node)
        if (name := node.output[0]) in ranges:
            low, high = _BYTES if node.op_type == "Cast" else ranges[name]
            step = max(high - low, 1e-6) / 255
            grid = (
                constant(f"{name}_step", np.array(step, np.float32)),
                constant(f"{name}_zero", np.array(round(-low / step), np.uint8)),
            )
            rounded[name] = f"{name}_rounded"
            input_steps[rounded[name]] = step
            nodes.append(helper.make_node("QuantizeLinear", [name, *grid], [f"{name}_bytes"]))
            nodes.append(
                helper.make_node("DequantizeLinear", [f"{name}_bytes", *grid], [rounded[name]])
            )
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, [*constants.values()])
    )
    return bytes(model.SerializeToString())


def _measure(
    raw: bytes, convolutions: list[onnx.NodeProto], photos: Iterable[np.ndarray]
) -> tuple[dict[str, tuple[float, float]], dict[str, np.ndarray]]:
    """What convolutions are given.

    That is the least and the most that each input usually holds, with 0 between them, and for each
    kernel its `patch_products`.
    """
    core = import_openvino().Core()
    network = core.read_model(raw)
    seen: dict[str, list[np.ndarray]] = {node.input[0]: [] for node in convolutions}
    network.add_outputs(list(seen))
    run = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    products: dict[str, np.ndarray] = {}
    for pixels in photos:
        results = run(pixels[None])
        for name, each in seen.items():
            each.append(np.quantile(results[name], (1 - _KEPT_SHARE, _KEPT_SHARE)))
        for node in convolutions:
            given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
            source, kernel = node.input[:2]
            for group in np.split(results[source][0], given["group"]):
                more = patch_products(group, given["kernel_shape"], given["dilations"])
                products[kernel] = products.get(kernel, 0) + more
    ranges = {
        name: (min(0, np.quantile(lows, 0.1)), max(0, np.quantile(highs, 0.9)))
        for name, each in seen.items()
        for lows, highs in [np.transpose(each)]
    }
    return ranges, products
