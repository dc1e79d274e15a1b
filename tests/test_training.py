"""The trainer, in this process."""

import json
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import TINY, assert_trees_close, json_lines, random_model, spec_of, tiny_flags

from emface_jax.cli.main import main
from emface_jax.config import load_config
from emface_jax.data.datasets import DataSource
from emface_jax.data.drawn import drawn_root
from emface_jax.data.pipeline import BatchMaker
from emface_jax.errors import EmfaceError
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage import runs
from emface_jax.storage.checkpoints import restore_checkpoint, save_checkpoint
from emface_jax.storage.weights import Model, save_weights
from emface_jax.storage.zoo import load_model, load_run
from emface_jax.training import step, teaching
from emface_jax.training.hosts import slurm_devices
from emface_jax.training.objective import from_labels
from emface_jax.training.teaching import unexplained_share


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
        ("--config.train.seed=-1", "train.seed must be from 0 to"),
        ("--config.train.learning_rate=-0.1", "train.learning_rate must be at least 0"),
        ("--config.data.turned=2", "data.turned must be from 0 to 1"),
        ("--config.detect.threshold=7", "detect.threshold must be from 0 to 1"),
        ("--config.model.neck.width=0", "model.neck.width must be above 0"),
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
    monkeypatch.setattr("emface_jax.training.stepper._FIT_MARGIN", 1e-3)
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


def test_a_run_resumes_on_its_own_data_and_on_no_other(emface, refused, tmp_path, monkeypatch):
    first, second = (shutil.copytree(drawn_root(), tmp_path / name) for name in "ab")
    labels = second / "wider_face_split/wider_face_train_bbx_gt.txt"
    labels.write_text(labels.read_text().replace(" 20 25 ", " 21 25 "))
    flags = *tiny_flags(tmp_path / "run", steps=1), "--config.data.source=folder"
    monkeypatch.setenv("EMFACE_DATA_DIR", str(first))
    assert emface(*flags)[0] == 0
    monkeypatch.setenv("EMFACE_DATA_DIR", str(second))
    status, _, messages = emface(
        *flags, "--config.train.learning_rate=0.5", "--config.train.seed=1"
    )
    assert status == 0 and str(first) in messages
    assert (
        "train.learning_rate is 0.005 there and 0.5 here" in messages
        and "train.seed is" in messages
    )
    assert "was trained on other labels" in refused(*flags, "--data_dir", second)
    assert emface(*flags, "--data_dir", first.rename(tmp_path / "moved"))[0] == 0


@pytest.mark.parametrize(
    "damage", ["{", "[]", '{"format_version": 2}', '{"format_version": 1, "model": 3}']
)
def test_a_damaged_config_gets_one_line(run, refused, damage):
    (run / "config.json").write_text(damage)
    for command in tiny_flags(run), ("evaluate", "--model", run), ("detect", run, "--model", run):
        assert "config.json" in refused(*command)


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "checkpoints/x"])
def test_a_strangers_files_in_the_workdir_are_left_alone(refused, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    assert "pick another --workdir" in refused(*tiny_flags(tmp_path))
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_full_disk_under_the_metrics_gets_one_line(run, refused, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.flush", full)
    assert "No space left" in refused(*tiny_flags(run, steps=6))


def test_a_batch_that_does_not_fit_names_accumulation(run, refused, monkeypatch):
    def exhaust(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(step, "make_step", lambda *_: exhaust)
    assert "train.accumulation" in refused(*tiny_flags(run, steps=6))


def test_the_last_stretch_trains_one_branch_and_the_model_says_so(emface, refused, tmp_path):
    assert (
        emface(
            *tiny_flags(tmp_path, solo=0.5, checkpoint_every=1, keep_checkpoints=4, average_decay=0)
        )[0]
        == 0
    )
    models = [load_run(tmp_path, number) for number in (1, 2, 3, 4)]
    for rate, moves in (1, [True, False, False]), (3, [True] * 3):
        means = [m.variables["batch_stats"]["context0"][f"norm{rate}"]["mean"] for m in models]
        assert np.diff(means, axis=0).any(axis=1).tolist() == moves
    assert [model.branches for model in models] == [None, None, (3,), (3,)]
    emface("export", "--model", tmp_path, "--out", out := tmp_path / "m.safetensors")
    assert "on branch 3 alone" in refused("detect", tmp_path, "--model", out, "--branch=1")


def test_a_student_learns_from_a_teacher_and_inherits_all_terms(emface, tmp_path):
    """The teacher has other anchors and widths, and the starting weights have no landmarks."""
    teacher, start = tmp_path / "teacher.safetensors", tmp_path / "start.safetensors"
    other = random_model(spec_of("smoke"))
    save_weights(Model(other.spec, other.variables, "The teacher's terms."), teacher, half=True)
    plain = random_model(spec_of("smoke", TINY | {"model.head.landmarks": False}))
    save_weights(Model(plain.spec, plain.variables, "The start's terms."), start, half=False)
    flags = tiny_flags(tmp_path / "run", teacher=teacher, init_from=start, steps=60, log_every=10)
    assert emface(*flags, "--export", tmp_path / "m.safetensors")[0] == 0
    first, *_, last = json_lines((tmp_path / "run/metrics.jsonl").read_text())
    assert last["taught_score_loss"] < first["taught_score_loss"] / 2
    assert all(first[f"taught_{term}_loss"] > 0 for term in ("box", "landmark", "feature"))
    model = load_model(tmp_path / "m.safetensors")
    assert (
        model.terms == "The start's terms.\nThe teacher's terms."
        and model.spec.model.head.landmarks
    )


def test_a_teacher_gives_the_same_run_in_the_step_and_in_openvino(emface, tmp_path, monkeypatch):
    save_weights(random_model(spec_of("smoke")), teacher := tmp_path / "t.safetensors", half=False)

    def run(name, steps, **more):
        flags = tiny_flags(tmp_path / name, teacher=teacher, steps=steps, cooldown=0.0, **more)
        assert emface(*flags)[0] == 0
        return json_lines((tmp_path / name / "metrics.jsonl").read_text())[0]

    run("whole", 3)
    assert (
        emface(
            *tiny_flags(
                tmp_path / "paused", teacher=teacher, steps=3, cooldown=0.0, max_minutes=1e-6
            )
        )[0]
        == 0
    )
    assert runs.checkpoint_steps(tmp_path / "paused") == [2]
    run("paused", 3)
    assert_trees_close(*(load_model(tmp_path / n).variables for n in ("whole", "paused")), rtol=0)
    with monkeypatch.context() as patch:
        patch.setattr(teaching, "lesson", lambda *_: pytest.fail("the teacher ran twice"))
        outside, rounded = run("outside", 1, precision="float32"), run("rounded", 1)
    monkeypatch.setattr(step, "on_accelerator", lambda: True)
    inside = run("inside", 1, precision="float32")
    for name in "score", "box", "landmark", "feature":
        assert inside[f"taught_{name}_loss"] == pytest.approx(outside[f"taught_{name}_loss"], 1e-3)
        assert inside[f"taught_{name}_loss"] == pytest.approx(rounded[f"taught_{name}_loss"], 0.1)


def test_the_feature_term_is_what_least_squares_leaves():
    rng = np.random.default_rng(0)
    ours = rng.normal(size=(1, 2, 16, 16, 3)).astype(np.float32)
    theirs = np.concatenate(
        [ours @ rng.normal(size=(3, 3)) + 7, rng.normal(size=(1, 2, 16, 16, 1))], -1
    )
    assert jax.pmap(unexplained_share, step.AXIS)(ours, theirs)[0] == pytest.approx(1 / 4, abs=0.01)


def test_data_without_landmarks_gives_a_model_without_them(emface, tmp_path):
    data = shutil.copytree(
        drawn_root(), tmp_path / "data", ignore=shutil.ignore_patterns("retina*")
    )
    assert emface(*tiny_flags(tmp_path / "run", steps=1), "--data_dir", data)[0] == 0
    assert not load_model(tmp_path / "run").spec.model.head.landmarks
    assert emface(*tiny_flags(tmp_path / "run", steps=1))[0] == 0


def test_an_accelerators_way_through_the_step_gives_the_same_update(monkeypatch):
    config = load_config("smoke", TINY | {"train.optimizer": "sgd", "train.batch_size": 8})
    spec, recipe = parse_spec(ModelSpec, config), parse_spec(step.Recipe, config.train)
    batch = step.shard(BatchMaker(config, DataSource(kind="drawn").open("train").listed)(0), 2)
    results = []
    for accelerated in False, True:
        monkeypatch.setattr(step, "on_accelerator", lambda value=accelerated: value)
        update = step.make_step(spec.model, recipe, 0, from_labels(spec.model, recipe))
        state = step.init_state(random_model(spec).variables, recipe)
        results.append(jax.device_get(update(state, batch, step.controls(0, 0.1))))
    assert results[0][1]["positives"] > 10
    assert_trees_close(*results, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("visible", "tasks", "more", "devices"),
    [
        ("0,1,2,3", "1(x2)", {}, [0, 1, 2, 3]),
        ("0,1,2,3", "1,2", {"SLURM_LOCALID": "1"}, [2, 3]),
        ("0,1,2,3", "4(x2)", {"SLURM_LOCALID": "3"}, [3]),
        ("2,3", "2(x2)", {"SLURM_LOCALID": "1", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("", "1(x2)", {}, None),
    ],
)
def test_a_slurm_task_takes_all_of_its_gpus(visible, tasks, more, devices):
    given = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_TASKS_PER_NODE": tasks}
    assert slurm_devices(given | {"SLURM_NODEID": "1", "SLURM_LOCALID": "0"} | more) == devices
