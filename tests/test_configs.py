"""Every config, shrunk, trains, detects and exports."""

import functools

import jax
import numpy as np
import onnxruntime
import pytest
from helpers import random_model

from emface_jax import Detector, EmfaceError
from emface_jax.config import CONFIG_DIR, config_names, load_config
from emface_jax.export.raw import export_raw
from emface_jax.models.network import predict
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.runs import differences
from emface_jax.storage.weights import Model
from emface_jax.training import step
from emface_jax.training.objective import from_labels
from emface_jax.training.optimizer import learning_rate


def shrunk(name):
    config = load_config(name)
    backbone = config.model.backbone
    backbone.depths = (1,) * len(backbone.depths)
    backbone.widths = (8,) * len(backbone.widths)
    backbone.stem_width = config.model.neck.width = 8
    config.model.std = (58.0,) * 3  # keeps made-up weights in range
    return config


@functools.cache  # some configs differ only at inference
def make_step(network, recipe):
    return step.make_step(network, recipe, 0, from_labels(network, recipe))


@pytest.mark.parametrize("name", config_names())
def test_a_config_trains_detects_and_exports(name):
    config = shrunk(name)
    spec, recipe = parse_spec(ModelSpec, config), parse_spec(step.Recipe, config.train)
    before = random_model(spec).variables
    pixels = np.random.default_rng(0).integers(0, 256, (2, 75, 141, 3), np.uint8)
    batch = {
        "image": pixels[:, :32, :32],
        "boxes": np.float32([[[4, 4, 20, 24]]] * 2),
        "present": np.ones((2, 1), bool),
        "ignore": np.zeros((2, 1), bool),
        "background": np.zeros(2, bool),
        "landmarks": np.full((2, 1, 5, 2), 9, np.float32),
    }
    update = make_step(spec.model, recipe)
    state, metrics = update(
        step.init_state(before, recipe), step.shard(batch, 1), step.controls(0, 1e-3)
    )
    assert 0 < metrics["loss"] < np.inf and metrics["positives"] > 0
    model = Model(spec, jax.device_get(state["variables"]))
    kernels = [v["params"]["neck"]["lateral1"]["kernel"] for v in (before, model.variables)]
    assert not np.array_equal(*kernels)

    session = onnxruntime.InferenceSession(export_raw(model))
    expected = jax.jit(functools.partial(predict, spec))(model.variables, pixels)
    for ours, theirs in zip(session.run(None, {"images": pixels}), expected, strict=True):
        np.testing.assert_allclose(ours.transpose(0, 2, 1), theirs, atol=2e-4, rtol=1e-4)

    faces = Detector.load(model, threshold=0.05, precision="float32", threads=1)(pixels[0])
    assert len(faces) and faces.scores[0] == pytest.approx(float(expected[1][0].max()), abs=0.05)


@pytest.mark.parametrize("name", config_names())
def test_a_config_opens_with_its_command(name):
    assert f"python train.py --config=configs/{name}.py" in (CONFIG_DIR / f"{name}.py").read_text()


def test_fields_are_read_by_their_type():
    changes = {"train.steps": "7", "train.freeze_norm": "true", "model.context.rates": "1,2"}
    config = load_config("emface_r50", changes | {"train.learning_rate": "1"})
    assert (config.train.steps, config.train.freeze_norm) == (7, True)
    assert (config.model.context.rates, config.train.learning_rate) == ((1, 2), 1.0)
    with pytest.raises(EmfaceError, match=r"train\.steps takes int"):
        load_config("emface_r50", {"train.steps": "many"})


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("emface_r50", {999: 2.5e-3, 29_999: 5e-3, 30_000: 5e-4, 60_000: 5e-5, 70_000: 5e-6}),
        ("eresfd", {0: 1e-3, 249_999: 1e-3, 250_001: 1e-4, 300_001: 1e-5, 320_001: 1e-6}),
    ],
)
def test_the_papers_schedules(name, rates):
    train = load_config(name).train
    assert {step: learning_rate(train, step) for step in rates} == pytest.approx(rates)


def test_the_bundled_rate_is_constant_and_then_cools_down():
    train = load_config("emface_small", {"train.steps": 1000}).train
    shares = [learning_rate(train, step) / train.learning_rate for step in (100, 400, 700, 994)]
    assert shares == pytest.approx([1, 1, 0.5, 0.01])


def test_a_short_trial_still_warms_up():
    train = load_config("emface_r50", {"train.steps": 12, "train.drops": ()}).train
    assert learning_rate(train, 11) == pytest.approx(5e-3 * 12 / 500)


def test_the_papers_config_differs_only_in_training_every_branch_to_the_end():
    ours, papers = (load_config(name).to_dict() for name in ("emface_r50", "emface_r50_paper"))
    assert list(differences(ours, papers)) == ["train.solo"] and papers["train"]["solo"] == 0


def test_a_config_of_ones_own_needs_no_field_that_was_added_later(tmp_path):
    lines = (CONFIG_DIR / "emface_r50.py").read_text().splitlines()
    (tmp_path / "mine.py").write_text("\n".join(x for x in lines if '"teacher"' not in x))
    assert load_config(tmp_path / "mine.py", {"train.teacher": "x"}).train.teacher == "x"
