import json
import re
from collections import Counter

import cv2
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import (
    FACE,
    ROOT,
    TINY,
    assert_same_faces,
    assert_trees_close,
    crowd,
    random_model,
    run_raw,
    spec_of,
)
from PIL import Image

from emface_jax import Detector, EmfaceError
from emface_jax.boxes import iou
from emface_jax.data.drawn import draw_scene, drawn_root
from emface_jax.deploy.complete import completed
from emface_jax.deploy.portable import without_shapes
from emface_jax.export.raw import export_raw, trace_onnx
from emface_jax.storage.zoo import BUNDLED, DEFAULT_MODEL, load_model


@pytest.fixture(scope="module")
def tiny():
    return random_model(spec_of("smoke", TINY | {"model.head.landmarks": False}))


def test_folding_changes_the_graph_and_not_its_outputs(tiny, photo):
    folded, plain = export_raw(tiny), export_raw(tiny, fold=False)
    assert_trees_close(run_raw(folded, photo), run_raw(plain, photo), atol=1e-4)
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
        trace_onnx(lambda _, x: {"y": operation(x.astype("f4"))}, {}, "", fold=True, half=False)


@pytest.mark.parametrize(("vote", "min_face"), [(False, 0), (True, 0), (True, 100)])
def test_the_complete_graph_gives_the_detectors_faces(photo, vote, min_face):
    model = load_model(DEFAULT_MODEL).with_detect(vote=vote)
    graph = completed(export_raw(model), model.spec, min_face)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph)
    detector = Detector.load(model, precision="float32", min_face=min_face)
    portrait = cv2.resize(photo[45:185, 165:285], (905, 1057))
    for image in crowd(photo, 2, 3, 201)[0], portrait, photo[:9, :1]:
        boxes, scores, landmarks = session.run(None, {"images": image[None]})
        faces = detector(image)
        assert len(boxes) == len(faces) == {402: 6, 1057: 1, 9: 0}[len(image)]
        same = [iou(box, faces.boxes).argmax() for box in boxes]
        np.testing.assert_allclose(scores, faces.scores[same], atol=0.01)
        np.testing.assert_allclose(boxes, faces.boxes[same], atol=len(image) / 200)
        np.testing.assert_allclose(landmarks, faces.landmarks[same], atol=len(image) / 200)
        assert (np.diff(scores) <= 0).all()


def test_the_onnx_page_finds_a_portrait_with_only_onnx_runtime(
    emface, photo, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo[40:190, 160:290]).resize((780, 900)).save("photo.jpg")
    assert emface("export", "--out=faces.onnx")[0] == 0
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/onnx.md").read_text(), re.S)[1]
    exec(code, names := {})
    assert len(code.splitlines()) < 10 and "emface" not in code
    assert_same_faces(names["boxes"], (FACE - [160, 40, 160, 40]) * 6, 0.7)


@pytest.mark.parametrize("name", BUNDLED)
def test_the_raw_graph_runs_in_opencv(emface, photo, tmp_path, name):
    path = tmp_path / "raw.onnx"
    assert emface("export", "--model", name, "--raw", "--out", path)[0] == 0
    network, image = cv2.dnn.readNetFromONNX(str(path)), photo[:315, :443]
    network.setInput(image[None])
    theirs = network.forward(["offsets", "scores", "landmarks"])
    assert_trees_close(list(theirs), run_raw(path.read_bytes(), image), atol=1e-3)


@pytest.mark.parametrize("name", ["emface_tiny", "emface_r18", "eresfd"])
def test_a_graph_without_shapes_gives_the_same_values_at_any_size(name):
    """OpenCV 4 would read a shape once, while loading."""
    raw = export_raw(random_model(spec_of(name, {"model.neck.width": 16})))
    portable, rng = without_shapes(raw), np.random.default_rng(0)
    assert "Shape" not in {node.op_type for node in onnx.load_from_string(portable).graph.node}
    for size in (1, 1), (64, 128), *rng.integers(2, 200, (3, 2)):
        image = rng.integers(0, 256, (*size, 3), np.uint8)
        assert_trees_close(run_raw(portable, image), run_raw(raw, image), atol=1e-3, rtol=1e-4)


def kernel_types(path):
    (loop,) = (node for node in onnx.load(path).graph.node if node.op_type == "Loop")
    constants = loop.attribute[0].g.initializer
    return {x.data_type for x in constants if len(x.dims) == 4 and x.dims[0] > 1}


@pytest.mark.parametrize(
    ("flags", "kind"), [([], onnx.TensorProto.INT8), (["--float32"], onnx.TensorProto.FLOAT)]
)
def test_a_bundled_model_exports_in_int8_unless_told_otherwise(
    emface, photo, tmp_path, flags, kind
):
    path = tmp_path / "m.onnx"
    assert emface("export", *flags, "--threshold=0.99", "--out", path)[0] == 0
    assert kernel_types(path) == {kind}
    session = onnxruntime.InferenceSession(path)
    assert not len(session.run(None, {"images": photo[None]})[0])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["emface"])
    assert metadata["detect"]["threshold"] == 0.99 and metadata["terms"]


def test_any_model_exports_in_int8_with_its_terms(emface, stored, tmp_path):
    image, drawn = draw_scene(np.random.default_rng(101))
    flags = "--model", stored / "weights.safetensors", "--int8", drawn_root() / "WIDER_val"
    path = tmp_path / "m.onnx"
    assert emface("export", *flags, "--out", path)[0] == 0
    session = onnxruntime.InferenceSession(path)
    boxes, _ = session.run(None, {"images": np.asarray(image)[None]})
    assert_same_faces(boxes, drawn, 0.7)
    assert kernel_types(path) == {onnx.TensorProto.INT8}
    assert '"terms"' in session.get_modelmeta().custom_metadata_map["emface"]
