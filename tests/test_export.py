import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from helpers import FACE, ROOT, TINY, assert_same_faces, assert_trees_close, random_model, spec_of
from PIL import Image

from emface_jax import Detector, EmfaceError
from emface_jax.export.raw import export_raw, trace_onnx
from emface_jax.inference.graph_cache import bundled_graph_path, cached_graph
from emface_jax.storage import weights
from emface_jax.storage.zoo import BUNDLED, BUNDLED_WEIGHTS, load_model


def run(graph, image):
    options = onnxruntime.SessionOptions()  # as written: fused int8 kernels differ by processor
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options).run(None, {"images": image[None]})


@pytest.fixture(scope="module")
def tiny():
    return random_model(spec_of("smoke", TINY))


def test_folding_changes_the_graph_and_not_its_outputs(tiny, photo):
    folded, plain = export_raw(tiny), export_raw(tiny, fold=False)
    assert_trees_close(run(folded, photo), run(plain, photo), atol=1e-4)
    onnx.checker.check_model(folded, full_check=True)
    kinds = Counter(node.op_type for node in onnx.load_from_string(folded).graph.node)
    # What stays: the mean, two residual sums and the FPN's; 6 + 3 + 2 + 2 convolutions.
    assert (kinds["Add"], kinds["Mul"], kinds["Conv"]) == (4, 0, 13)


@pytest.mark.parametrize(
    ("operation", "name"),
    [
        (jnp.sin, "sin"),
        (lambda x: x[:, 1:], "slice"),
        (lambda x: x + np.ones(x.shape, "f4"), "add"),
    ],
)
def test_an_operation_without_a_translation_is_an_error(operation, name):
    with pytest.raises(EmfaceError, match=f"no translation for this {name}"):
        trace_onnx(lambda _, x: (operation(x.astype("f4")),) * 2, {}, "", fold=True, half=False)


def test_the_bundled_graphs_are_in_step_with_the_bundled_weights(photo):
    model = load_model(BUNDLED)
    expected = run(export_raw(model), photo)
    floats, integers = bundled_graph_path(model), bundled_graph_path(model, int8=True)
    assert set(BUNDLED_WEIGHTS.parent.glob("*.onnx")) == {floats, integers}, "run tools/bundle.py"
    np.testing.assert_allclose(run(floats, photo)[0], expected[0], atol=0.05)
    np.testing.assert_allclose(run(floats, photo)[1], expected[1], atol=0.005)
    np.testing.assert_allclose(run(integers, photo)[1], expected[1], atol=0.15)
    assert model.spec == spec_of(BUNDLED) and "non-commercial" in model.terms
    assert BUNDLED_WEIGHTS.stat().st_size < 10e6


def test_a_graph_is_cached_by_its_weights_and_branch(tiny, empty_cache):
    changed = weights.Model(tiny.spec, jax.tree.map(lambda x: x * 1.5, tiny.variables))
    graphs = [cached_graph(model) for model in (tiny, tiny, tiny.with_branch(1), changed)]
    assert len(set(graphs)) == 3
    assert {path.read_bytes() for path in (empty_cache / "graphs").iterdir()} == set(graphs)


def test_the_onnx_page_runs_with_only_onnx_runtime(emface, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo).save("photo.jpg")
    assert emface("export", "--out=faces.onnx")[0] == 0
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/onnx.md").read_text(), re.S)[1]
    exec(code, names := {})
    assert_same_faces(names["faces"], FACE, 0.7)


def test_weights_survive_a_file(tiny, tmp_path):
    for half, tolerance in (False, 0), (True, 1e-3):
        weights.save_weights(tiny, tmp_path / "w.safetensors", half=half)
        model = load_model(tmp_path / "w.safetensors")
        assert model.spec == tiny.spec
        assert_trees_close(model.variables, tiny.variables, atol=tolerance)


def test_bad_weights_files_get_a_clear_message(tiny, tmp_path, monkeypatch):
    cut, newer, foreign = (tmp_path / f"{name}.safetensors" for name in "abc")
    cut.write_bytes(BUNDLED_WEIGHTS.read_bytes()[:-100])
    safetensors.numpy.save_file({"x": np.zeros(1)}, foreign)
    with monkeypatch.context() as later:
        later.setattr(weights, "FORMAT_VERSION", 2)
        weights.save_weights(tiny, newer, half=True)
    for path, words in (cut, "truncated"), (newer, "upgrade"), (foreign, "emface import"):
        with pytest.raises(EmfaceError, match=words):
            Detector.load(path)
    with pytest.raises(EmfaceError, match="no model nothing"):
        Detector.load("nothing")
