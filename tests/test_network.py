import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from helpers import made_up, random_model, spec_of

from emface_jax import Detector
from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import centres, sides
from emface_jax.models.backbones import ResNet, Vgg
from emface_jax.models.context import Rfp
from emface_jax.models.cost import count_cost
from emface_jax.models.layers import Mode
from emface_jax.models.network import Network
from emface_jax.storage import authors
from emface_jax.storage.zoo import load_model
from emface_jax.training.start import _weights_file, with_imagenet


def assert_reference_outputs(model, folder, gain, tolerance):
    reference = np.load(folder / "outputs.npz")
    network = jax.jit(Network(model.spec.model, Mode(), model.spec.detect.branch).apply)
    for name, size in {"even": (128, 256), "odd": (150, 203)}.items():
        images = np.random.RandomState(0).standard_normal((1, *size, 3)) * gain
        offsets, logits, *_ = network(model.variables, images.astype(np.float32))
        np.testing.assert_allclose(offsets[0], reference[f"{name}_offsets"], 0, tolerance)
        np.testing.assert_allclose(logits[0], reference[f"{name}_logits"], 0, tolerance)
        anchors = anchor_boxes(model.spec.model.anchors, *size)
        anchors = np.hstack([centres(anchors), sides(anchors)])
        np.testing.assert_allclose(anchors, reference[f"{name}_anchors"], atol=1e-3)


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_emface_imports_and_gives_the_reference_outputs(shared, emface, tmp_path, suffix):
    folder, source = shared / "reference" / "emface", tmp_path / f"theirs{suffix}"
    shapes = json.loads((folder / "tensors.json").read_text())
    tensors = {name: made_up(name, shape, np.prod(shape[1:])) for name, shape in shapes.items()}
    if suffix == ".pth":
        torch = pytest.importorskip("torch")
        torch.save({name: torch.tensor(values) for name, values in tensors.items()}, source)
    else:
        safetensors.numpy.save_file(tensors, source)
    out = tmp_path / "ours.safetensors"
    assert emface("import", "--config=emface_r50_released", source, "--out", out)[0] == 0
    assert_reference_outputs(load_model(out), folder, 1, 2e-4)


@pytest.mark.parametrize("source", ["eresfd_16.safetensors", "eresfd_16.pth", "."])
def test_eresfd_imports_and_gives_the_reference_outputs(shared, emface, tmp_path, source):
    if "safetensors" not in source:
        pytest.importorskip("torch")
    folder, out = shared / "reference" / "eresfd", tmp_path / "ours.safetensors"
    assert emface("import", "--config=eresfd", folder / source, "--out", out)[0] == 0
    assert_reference_outputs(load_model(out), folder, 50, 2e-5)


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("loc.0.bias", None, "loc.0.bias is missing"),
        ("loc.0.bias", np.zeros(5, np.float32), "loc.0.bias has shape (5,), not (4,)"),
        ("loc.9.bias", np.zeros(4, np.float32), "loc.9.bias has no place"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(shared, refused, tmp_path, name, values, words):
    tensors = safetensors.numpy.load_file(shared / "reference/eresfd/eresfd_16.safetensors")
    tensors = {k: v for k, v in (tensors | {name: values}).items() if v is not None}
    safetensors.numpy.save_file(tensors, source := tmp_path / "theirs.safetensors")
    assert words in refused(
        "import", "--config=eresfd", source, "--out", tmp_path / "x.safetensors"
    )


def test_eresfd_is_downloaded_once_by_name(shared, server, empty_cache, monkeypatch, photo):
    pytest.importorskip("torch")
    for part, remote in authors.ERESFD_PARTS.items():
        server.files[remote.name] = (shared / "reference" / "eresfd" / remote.name).read_bytes()
        local = remote._replace(url=f"{server.url}/{remote.name}")
        monkeypatch.setitem(authors.ERESFD_PARTS, part, local)
    detector = Detector.load("eresfd")
    assert len(detector(photo)) == 1 and "Apache-2.0" in detector.terms
    shutil.rmtree(empty_cache / "graphs")
    assert load_model("eresfd").spec == detector.spec
    assert len(server.requests) == 3


def test_the_rfp_has_one_kernel_whose_gradient_is_the_mean_over_the_rates():
    spec = spec_of("emface_r50").model.context
    x = np.random.default_rng(0).normal(size=(1, 12, 12, 4)).astype(np.float32)
    variables = jax.jit(Rfp(Mode(), spec).init)(jax.random.key(0), x)
    assert [leaf.shape for leaf in jax.tree.leaves(variables) if leaf.ndim > 1] == [(3, 3, 4, 4)]

    def gradient(branch):
        total = jax.jit(jax.grad(lambda v: jnp.sum(Rfp(Mode(), spec, branch).apply(v, x) * x)))
        return np.asarray(total(variables)["params"]["kernel"])

    alone = [gradient(rate) for rate in (1, 3, 5)]
    assert not np.allclose(alone[0], alone[1], atol=1)
    np.testing.assert_allclose(gradient(0), np.mean(alone, axis=0), atol=1e-4)


def torch_backbone(tensors, x, spec):
    """The last level of torchvision's ResNets or of VGG16, from their state dicts."""
    functional = pytest.importorskip("torch.nn.functional")

    def layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(tensors[f"{norm}.{part}"] for part in parts))

    if spec.kind == "vgg":
        for index in 0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28:
            weights = (tensors[f"features.{index}.{part}"] for part in ("weight", "bias"))
            x = functional.conv2d(x, *weights, padding=1).relu()
            if index in (2, 7, 14, 21, 28):
                x = functional.max_pool2d(x, 2, ceil_mode=True)
        return x
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    last = 3 if spec.kind == "bottleneck" else 2
    for stage, depth in enumerate(spec.depths, 1):
        for block in range(depth):
            name, stride, y = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1, x
            for i in range(1, last + 1):
                y = layer(y, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == last - 1 else 1)
                y = y.relu() if i < last else y
            if f"{name}.downsample.0.weight" in tensors:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (x + y).relu()
    return x


@pytest.mark.parametrize(
    ("config", "weights"),
    [
        ("emface_r18", "timm/resnet18.a1_in1k"),
        ("emface_r50", "timm/resnet50.tv_in1k"),
        ("emface_vgg16", "timm/vgg16.tv_in1k"),
    ],
)
def test_imagenet_backbones_match_pytorch(shared, config, weights):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    model = random_model(spec_of(config))
    spec = model.spec.model
    variables = with_imagenet(spec, model.variables, weights, 4)
    variables = {kind: tree.get("backbone", {}) for kind, tree in variables.items()}
    x = np.random.default_rng(0).normal(size=(1, 75, 96, 3)).astype(np.float32)
    backbone = (Vgg if spec.backbone.kind == "vgg" else ResNet)(Mode(), spec.backbone)
    ours = jax.jit(backbone.apply)(variables, x)[-1]
    tensors = load_file(_weights_file(weights))
    theirs = torch_backbone(tensors, torch.tensor(x).permute(0, 3, 1, 2), spec.backbone)
    assert theirs.max() > 1
    np.testing.assert_allclose(ours, theirs.permute(0, 2, 3, 1), atol=2e-4)


@pytest.mark.parametrize(
    ("config", "parameters"),
    [("emface_r50", 31_078_758), ("emface_r50_released", 35_207_526), ("eresfd", 92_208)],
)
def test_parameters(config, parameters):
    assert count_cost(spec_of(config), 64, 64).parameters.total() == parameters


@pytest.mark.parametrize(("name", "count"), [("1_branch", 1), ("2_branches", 2), ("4_branches", 4)])
def test_each_branch_costs_work_and_no_parameters(name, count):
    cost = count_cost(spec_of(f"emface_r50_{name}"), 960, 1024).by_part()
    assert cost.parameters["RFP kernels"] == 3.375 * 2**20
    assert cost.multiply_adds["RFP kernels"] / count / 2**30 == pytest.approx(45.0, abs=0.02)


@pytest.mark.parametrize(
    ("config", "work"), [("eresfd", "11,520,000"), ("eresfd_resnet_stem", "180,633,600")]
)
def test_info_counts_the_stems(emface, config, work):
    lines = emface("info", "--config", config, "--size=480x640")[1].splitlines()
    assert work in next(line for line in lines if line.startswith("first convolution"))
