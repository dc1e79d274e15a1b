"""The README's first command, and the notebook on the run that it leaves."""

import json
import subprocess
import sys

import nbclient
import nbformat
import pytest
from helpers import ROOT, json_lines


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("XLA_FLAGS")
        command = [sys.executable, ROOT / "train.py", f"--config={ROOT / 'configs/smoke.py'}"]
        subprocess.run(command, cwd=folder, check=True)
    return folder


def test_the_smoke_run_learns_and_is_scored_by_default(folder, emface, monkeypatch):
    monkeypatch.chdir(folder)
    status, _, messages = emface("evaluate", "--split=val", "--out=scores")
    assert status == 0 and "Scoring runs/smoke" in messages
    metrics = json.loads((folder / "scores/metrics.json").read_text())
    assert metrics["ap"] > 0.9 and metrics["images"] == 64
    last = json_lines((folder / "runs/smoke/metrics.jsonl").read_text())[-1]
    assert last["val/ap"] == pytest.approx(metrics["ap"])


def test_the_notebook_restores_the_run_and_draws_its_faces(folder):
    notebook = nbformat.read(ROOT / "docs/checkpoint.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    text = "".join(output.get("text", "") for output in outputs)
    found, drawn = (int(word) for word in text.splitlines()[-1].split() if word.isdigit())
    assert found == drawn > 0
