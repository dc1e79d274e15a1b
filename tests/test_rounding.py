import numpy as np
import onnx
import pytest

from emface_jax.deploy.rounding import patch_products, rounded_rows
from emface_jax.models.layers import convolve
from emface_jax.storage.zoo import BUNDLED, load_model


def test_a_weights_error_is_taken_up_by_one_with_the_same_input():
    rows = np.array([[1.4, 2.4]])
    assert rounded_rows(rows, np.eye(2), 63).tolist() == [[1, 2]]
    assert rounded_rows(rows, np.ones((2, 2)), 63).tolist() == [[2, 2]]  # 4 is nearest to 3.8


def test_whole_weights_stay_and_none_passes_the_limit():
    rows = np.array([[3.0, -63, 0], [62.9, 62.4, 63]])
    for products in np.zeros((3, 3)), np.ones((3, 3)):
        whole = rounded_rows(rows, products, 63)
        assert whole[0].tolist() == [3, -63, 0] and whole.max() == 63


@pytest.mark.parametrize(("size", "rate"), [(1, 1), (3, 1), (3, 3)])
def test_a_convolution_changes_less_than_with_the_nearest_numbers(size, rate):
    rng = np.random.default_rng(size + rate)
    values = rng.normal(size=(8, 40, 50)).cumsum(axis=0).cumsum(axis=2).astype(np.float32) + 20
    kernel = rng.uniform(-60, 60, (16, 8, size, size))
    products = patch_products(values, (size, size), (rate, rate))
    whole = rounded_rows(kernel.reshape(16, -1), products, 63).reshape(kernel.shape)

    def change(rounded):
        error = (rounded - kernel).transpose(2, 3, 1, 0)
        return np.std(convolve(values.transpose(1, 2, 0)[None], error, rate=rate))

    assert change(whole) < 0.6 * change(kernel.round())


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_int8_graphs_biases_are_whole_steps(name):
    """ONNX Runtime would round any other bias, and OpenVINO would not."""
    graph = onnx.load(load_model(name).graphs["int8"]).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    biased = [node.input for node in graph.node if node.op_type == "Conv" and len(node.input) == 3]
    assert biased
    for source, kernel, bias in biased:
        unit = constants[source.replace("_rounded", "_step")] * constants[f"{kernel}_step"]
        steps = constants[bias] / unit
        np.testing.assert_allclose(steps, steps.round(), rtol=1e-6)
