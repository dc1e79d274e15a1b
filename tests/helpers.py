"""What several test files share."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import cv2
import jax
import numpy as np
import onnxruntime
import pytest

from emface_jax.boxes import iou
from emface_jax.config import load_config
from emface_jax.evaluation.predictions import file_names, format_prediction
from emface_jax.models.network import variable_shapes
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.weights import Model

ROOT = Path(__file__).parents[1]
FACE = np.array([178, 55, 272, 175], np.float32)  # in the `photo` fixture
LANDMARKS = np.array([[203, 102], [247, 104], [224, 127], [203, 142], [245, 144]], np.float32)

# A network and a run that are as small as the trainer allows.
TINY = {
    "model.backbone.stem_width": 8,
    "model.backbone.depths": (1, 1),
    "model.backbone.widths": (8, 8),
    "model.neck.width": 8,
    "model.anchors.sizes": (16, 32),
    "model.context.rates": (1, 3),
    "data.image_size": 48,
    "train.batch_size": 4,
    "train.steps": 4,
    "train.solo": 0.0,
    "train.eval_every": 0,
}


def spec_of(name, changes=None):
    return parse_spec(ModelSpec, load_config(name, changes))


def tiny_flags(workdir, **train):
    changes = TINY | {f"train.{name}": value for name, value in train.items()}
    fields = (f"--config.{name}={value}" for name, value in changes.items())
    return ["train", "--config=smoke", f"--workdir={workdir}", *fields]


def start(*arguments, **environment):
    """`emface` in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "emface_jax", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def python(code, **environment):
    """Run code in a process of its own, and give its output."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"} | environment
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def made_up(name, shape, fan_in):
    """A tensor that keeps activations in range, as the reference outputs' weights are drawn."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if len(shape) == 4:
        values = rng.standard_normal(shape) * np.sqrt(1 / fan_in)
    elif name.endswith(("var", "weight", "scale", "fusion")):
        values = rng.uniform(0.5, 1.5, shape)
    else:
        values = rng.standard_normal(shape) * 0.1
    return values.astype(np.float32)


def random_model(spec):
    def draw(path, leaf):
        name = "/".join(key.key for key in path)
        return made_up(name, leaf.shape, np.prod(leaf.shape[:3]))

    return Model(spec, jax.tree.map_with_path(draw, variable_shapes(spec.model)))


def random_boxes(rng, count, extent=100, largest=40):
    corner = rng.uniform(0, extent, (count, 2))
    return np.hstack([corner, corner + rng.uniform(1, largest, (count, 2))]).astype(np.float32)


def plain_iou(a, b, extra=0):
    width = min(a[2], b[2]) - max(a[0], b[0]) + extra
    height = min(a[3], b[3]) - max(a[1], b[1]) + extra
    if width <= 0 or height <= 0:
        return 0.0
    areas = [(box[2] - box[0] + extra) * (box[3] - box[1] + extra) for box in (a, b)]
    return width * height / (sum(areas) - width * height)


def assert_same_faces(found, expected, least_iou):
    found, expected = (np.reshape(boxes, (-1, 4)).astype(float) for boxes in (found, expected))
    assert len(found) == len(expected) > 0
    assert iou(expected[:, None], found).max(axis=1).min() >= least_iou


def assert_trees_close(a, b, **tolerance):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, **tolerance), a, b)


def run_raw(graph, image):
    options = onnxruntime.SessionOptions()  # as written: fused int8 kernels differ by processor
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options).run(None, {"images": image[None]})


def write_predictions(folder, found, images):
    for image, name in file_names(images).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(format_prediction(image, found[image]))


def crowd(photo, rows, columns, side):
    """A grid of one face, and its boxes."""
    cell = cv2.resize(photo[15:215, 125:325], (side, side), interpolation=cv2.INTER_AREA)
    corners = [[x, y, x, y] for y in range(rows) for x in range(columns)]
    boxes = (FACE - [125, 15, 125, 15]) * side / 200 + np.multiply(corners, side)
    return np.tile(cell, (rows, columns, 1)), boxes


def page_in_a_browser(path):
    """The page's HTML as headless Chromium holds it after loading."""
    browser = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *flags.split(), f"--user-data-dir={profile}", path.as_uri()]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=120, check=True
        ).stdout


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def sure_faces(out):
    """For each file in `anonymize`'s record, how many clear faces it covered."""
    files = json.loads((out / "record.json").read_text())["files"]
    return [sum(x["covered"] and x["score"] > 0.6 for x in file["faces"]) for file in files]
