"""The how-to on adding modules of one's own."""

import re
import shlex

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, assert_same_faces

from emface_jax import Detector, EmfaceError, parts
from emface_jax.data.drawn import draw_scene


def test_the_how_to_trains_scores_and_exports_its_own_parts(emface, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/own-modules.md").read_text()
    (tmp_path / "idea.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    outputs = []
    for command in re.findall(r"^emface (.*)", page, re.M):
        monkeypatch.setattr(parts, "_parts", {})  # as in a new process
        words = shlex.split(command)
        short = [
            "--config.train.steps=150",
            "--config.data.image_size=64",
            "--config.train.eval_every=0",
        ]
        status, out, messages = emface(*words, *short * (words[0] == "train"))
        assert status == 0, messages
        outputs.append(out)
    assert float(outputs[1].split()[1]) > 50
    image = np.asarray(draw_scene(np.random.default_rng(101))[0])
    boxes = onnxruntime.InferenceSession("idea.onnx").run(None, {"images": image[None]})[0]
    assert_same_faces(boxes, Detector.load("runs/idea")(image).boxes, 0.99)

    emface("export", "--model=runs/idea", "--out=idea.safetensors")
    monkeypatch.setattr(parts, "_parts", {})
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EmfaceError, match="--parts=FILE"):
        Detector.load("idea.safetensors")
    assert not parts._parts
