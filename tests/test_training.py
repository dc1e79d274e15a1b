"""The trainer, in this process."""

import json
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import assert_trees_close, json_lines, tiny_flags

from emface_jax.cli.main import main
from emface_jax.data.drawn import drawn_root
from emface_jax.errors import EmfaceError
from emface_jax.storage import runs
from emface_jax.storage.checkpoints import restore_checkpoint, save_checkpoint
from emface_jax.storage.zoo import load_model


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished")
    assert main(tiny_flags(run, checkpoint_every=2, log_every=1)) == 0
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_run_leaves_its_config_metrics_events_and_checkpoints(finished):
    lines = json_lines((finished / "metrics.jsonl").read_text())
    assert [line["step"] for line in lines] == [1, 2, 3, 4]
    assert all(line["loss"] > 0 and line["images_per_second"] > 0 for line in lines)
    assert json.loads((finished / "config.json").read_text())["train"]["steps"] == 4
    assert next(finished.glob("events.out.tfevents.*")).stat().st_size > 500
    assert runs.checkpoint_steps(finished) == [2, 4]


def test_after_a_half_written_checkpoint_the_one_before_is_resumed(emface, run, finished):
    for path in (run / "checkpoints/4").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:20])
    status, _, messages = emface(*tiny_flags(run, checkpoint_every=2))
    assert status == 0 and "half-written or damaged" in messages and "steps 3 to 4" in messages
    assert_trees_close(restore_checkpoint(run), restore_checkpoint(finished), rtol=0)


def test_the_time_limit_pauses_and_a_run_can_be_lengthened(emface, run):
    status, _, messages = emface(*tiny_flags(run, steps=1000, max_minutes=1e-4))
    assert status == 0 and "the same command goes on" in messages
    assert 4 < runs.checkpoint_steps(run)[-1] < 10


def test_a_full_disk_loses_no_checkpoint(run, monkeypatch):
    def fill_the_disk(_, path, tree):
        path.with_name(f"{path.name}{ocp.utils.TMP_DIR_SUFFIX}").mkdir()
        raise ValueError("RESOURCE_EXHAUSTED: [OS error 28: No space left on device]")

    monkeypatch.setattr(ocp.Checkpointer, "save", fill_the_disk)
    with pytest.raises(EmfaceError, match="the disk is full"):
        save_checkpoint(run, 6, {}, keep=1)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["2", "4"]
    assert restore_checkpoint(run)["step"] == 4


def test_a_checkpoint_from_a_newer_format_is_refused(run, refused):
    save_checkpoint(run, 6, {"format_version": 2, "x": np.zeros(1)}, keep=9)
    assert "upgrade" in refused("export", "--model", run, "--out", run / "x.safetensors")


def test_a_loss_that_is_not_finite_is_never_saved(run, refused):
    message = refused(*tiny_flags(run, steps=20, learning_rate=1e38, checkpoint_every=5))
    assert "not finite" in message
    assert np.isfinite(load_model(run).variables["params"]["head"]["box_kernel"]).all()
    assert runs.checkpoint_steps(run)[-1] <= 5


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--config.train.stepz=3", "unknown config field train.stepz; did you mean train.steps?"),
        ("--config.train.accumulation=3", "batch_size 4 does not divide"),
        ("--config.model.neck.width=12", "holds another network: model.neck.width is 8 there"),
        ("--data_dir=nowhere", "nowhere does not exist"),
        ("--config=nothing", "no config nothing"),
        ("--export=model.zip", "suffix of model.zip"),
        ("--hosts=2", "go together"),
    ],
)
def test_faults_get_one_line_and_change_nothing(run, refused, flag, words):
    config = (run / "config.json").read_text()
    assert words in refused(*tiny_flags(run), flag)
    assert (run / "config.json").read_text() == config and runs.checkpoint_steps(run) == [2, 4]


def test_a_folder_in_use_is_refused(run, refused):
    with runs.lock_run(run):
        assert "another process is training" in refused(*tiny_flags(run))


def test_a_run_is_sized_to_the_clock_and_exported(emface, tmp_path, monkeypatch):
    monkeypatch.setattr("emface_jax.training.loop._FIT_MARGIN", 1e-3)
    flags = "--fit_minutes=5", f"--export={tmp_path / 'm.safetensors'}"
    assert emface(*tiny_flags(tmp_path, steps=10**9), *flags)[0] == 0
    steps = runs.read_run_config(tmp_path)["train"]["steps"]
    assert runs.checkpoint_steps(tmp_path)[-1] == steps < 10**4
    exported = load_model(tmp_path / "m.safetensors")
    assert_trees_close(exported.variables, load_model(tmp_path).variables, atol=1e-3)


def test_a_run_starts_from_a_model_and_keeps_its_frozen_parts(emface, finished, tmp_path):
    flags = tiny_flags(tmp_path, init_from=finished, frozen="('backbone',)", average_decay=0)
    assert emface(*flags, "--data_dir", drawn_root())[0] == 0
    before, after = load_model(finished).variables, load_model(tmp_path).variables
    for kind in before:
        assert_trees_close(after[kind]["backbone"], before[kind]["backbone"], rtol=0)
    assert (after["params"]["head"]["box_bias"] != before["params"]["head"]["box_bias"]).all()
