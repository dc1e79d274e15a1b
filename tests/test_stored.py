"""Files that earlier releases wrote, and files that are damaged."""

import json

import numpy as np
import pytest
import safetensors.numpy
from helpers import TINY, assert_trees_close, random_model, spec_of
from PIL import Image

from emface_jax import Detector, EmfaceError
from emface_jax.data.drawn import draw_scene
from emface_jax.inference.graph_cache import cached_graph
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage import versions, weights
from emface_jax.storage.runs import checkpoint_steps, read_run_config
from emface_jax.storage.zoo import BUNDLED_DIR, load_model
from emface_jax.trees import leaves, nest

# The flags with which the stored run was started, from `finetune`.
NETWORK = [
    "--config.model.backbone.stem_width=8",
    "--config.model.backbone.depths=(1,1)",
    "--config.model.backbone.widths=(8,12)",
    "--config.model.neck.width=8",
    "--config.model.anchors.sizes=(16,32)",
]


@pytest.fixture(scope="module")
def tiny():
    return random_model(spec_of("smoke", TINY))


@pytest.mark.parametrize("name", ["weights.safetensors", "run"])
def test_version_1_gives_the_faces_that_it_gave(stored, name):
    detector = Detector.load(stored / name, precision="float32")
    for expected in json.loads((stored / "faces.json").read_text())[name]:
        faces = detector(draw_scene(np.random.default_rng(expected["seed"]))[0])
        np.testing.assert_allclose(faces.boxes, expected["boxes"], atol=0.02)
        np.testing.assert_allclose(faces.scores, expected["scores"], atol=1e-4)
        assert faces.landmarks is None


def test_a_paused_version_1_run_resumes_by_its_own_recipe(emface, stored):
    run, before = stored / "run", read_run_config(stored / "run")
    assert (
        parse_spec(ModelSpec, json.loads((run / "config.json").read_text())) == load_model(run).spec
    )
    command = (
        "train",
        "--config=finetune",
        f"--workdir={run}",
        *NETWORK,
        "--config.train.max_minutes=0",
    )
    status, _, messages = emface(*command)
    assert status == 0 and "steps 3 to 6" in messages and "keeps its own setting" in messages
    after = read_run_config(run)
    assert (after["model"], after["data"]) == (before["model"], before["data"])
    assert emface(*command, "--config.train.steps=7")[0] == 0 and checkpoint_steps(run)[-1] == 7


def test_weights_survive_a_file(tiny, tmp_path):
    for half, tolerance in (False, 0), (True, 1e-3):
        weights.save_weights(tiny, tmp_path / "w.safetensors", half=half)
        model = load_model(tmp_path / "w.safetensors")
        assert model.spec == tiny.spec
        assert_trees_close(model.variables, tiny.variables, atol=tolerance)


def test_bad_weights_files_get_a_clear_message(tiny, tmp_path, monkeypatch):
    cut, newer, foreign = (tmp_path / f"{name}.safetensors" for name in "abc")
    cut.write_bytes((BUNDLED_DIR / "emface_small/weights.safetensors").read_bytes()[:-100])
    safetensors.numpy.save_file({"x": np.zeros(1)}, foreign)
    with monkeypatch.context() as later:
        later.setitem(versions.NEWEST, "weights", 99)
        weights.save_weights(tiny, newer, half=True)
    for path, words in (cut, "truncated"), (newer, "upgrade"), (foreign, "emface import"):
        with pytest.raises(EmfaceError, match=words):
            Detector.load(path)
    with pytest.raises(EmfaceError, match="no model nothing"):
        Detector.load("nothing")


@pytest.mark.parametrize("runtime", ["openvino", "jax"])
@pytest.mark.parametrize(
    ("values", "words"),
    [([np.nan] * 4, "is not finite"), (None, "has no"), ([0.0] * 5, "has the shape (5,)")],
)
def test_damaged_weights_hide_nothing_in_silence(
    refused, tiny, photo, tmp_path, runtime, values, words
):
    tensors = dict(leaves(tiny.variables, "/")) | {"params/head/box_bias": values}
    damaged = weights.Model(tiny.spec, nest({k: v for k, v in tensors.items() if v is not None}))
    weights.save_weights(damaged, model := tmp_path / "m.safetensors", half=True)
    Image.fromarray(photo).save(tmp_path / "a.png")
    flags = "--model", model, "--runtime", runtime, "--out", tmp_path / "out"
    message = refused("anonymize", tmp_path / "a.png", *flags)
    assert words in message and "box_bias" in message and not (tmp_path / "out").exists()


def test_a_graph_is_cached_by_its_weights_and_branch_and_rebuilt_if_damaged(tiny, empty_cache):
    changed = weights.Model(tiny.spec, nest({k: v * 1.5 for k, v in leaves(tiny.variables, "/")}))
    models = tiny, tiny, tiny.with_branch(1), changed
    graphs = list(map(cached_graph, models))
    assert {path.read_bytes() for path in (empty_cache / "graphs").iterdir()} == set(graphs)
    assert len(set(graphs)) == 3
    for path in (empty_cache / "graphs").iterdir():
        path.write_bytes(path.read_bytes()[:-9] + b"\0" * 9)
    assert list(map(cached_graph, models)) == graphs
