"""The runtimes against each other, and the bundled models' files and scores."""

import jax
import numpy as np
import pytest
from helpers import assert_same_faces, crowd, random_boxes, run_raw, spec_of

from emface_jax import Detector, EmfaceError
from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import encode, iou
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.scoring import detect_all
from emface_jax.export.raw import export_raw
from emface_jax.inference import device_nms, jax_runtime
from emface_jax.inference.decoding import Piece, Search, faces_in
from emface_jax.inference.passes import plan_passes
from emface_jax.storage.zoo import BUNDLED, BUNDLED_DIR, DEFAULT_MODEL, load_model

SAMPLE_AP = {"emface_small": (92.94, 90.49, 83.98), "emface_tiny": (90.56, 88.49, 81.40)}


def one_pass(**options):
    return Detector.load(load_model(DEFAULT_MODEL).with_detect(pass_fit=9999), **options)


def test_jax_and_openvino_give_the_same_faces(photo):
    image = crowd(photo, 2, 4, 64)[0]  # of a size that JAX does not pad
    ours, theirs = (one_pass(runtime=r, precision="float32")(image) for r in ("jax", "openvino"))
    same = iou(ours.boxes[:, None], theirs.boxes).argmax(axis=1)
    assert len(ours) == len(theirs) == 8
    for field, tolerance in ("boxes", 0.01), ("scores", 1e-4), ("landmarks", 0.01):
        np.testing.assert_allclose(vars(ours)[field], vars(theirs)[field][same], atol=tolerance)


@pytest.mark.parametrize("name", BUNDLED)
def test_int8_gives_the_faces_of_float32_on_this_processor(photo, name):
    image = crowd(photo, 3, 4, 90)[0]
    floats, integers = (Detector.load(name, precision=p)(image) for p in ("float32", "int8"))
    assert_same_faces(integers.boxes, floats.boxes, 0.9)


def test_filled_batches_and_overflowing_candidates_give_each_image_its_faces(photo, monkeypatch):
    monkeypatch.setattr(device_nms, "CANDIDATES", 40)
    monkeypatch.setattr(jax_runtime, "_BATCH_PIXELS", 3 * 256 * 256)
    images = [crowd(photo, count, count, 256 // count)[0] for count in (2, 8, 4, 2)]
    detector = one_pass(runtime="jax", precision="float32")
    detector.runtime.accelerated, detector.runtime.batch = True, 8
    for ours, theirs in zip(detector(images), one_pass(precision="float32")(images), strict=True):
        assert_same_faces(ours.boxes, theirs.boxes, 0.999)


@pytest.mark.parametrize("vote", [False, True])
@pytest.mark.parametrize("count", [0, 30, 2000])
def test_the_devices_nms_agrees_with_the_hosts_on_crowds(vote, count):
    rng, spec = np.random.default_rng(count), spec_of("emface_small", {"detect.vote": vote})
    anchors = anchor_boxes(spec.model.anchors, 256, 256)
    scores = rng.permutation(np.arange(len(anchors)) < count) * rng.uniform(0.5, 1, len(anchors))
    outputs = (
        encode(random_boxes(rng, len(anchors), 250), anchors),
        scores[:, None],
        rng.normal(size=(len(anchors), 10)),
    )
    outputs, core = [x.astype(np.float32) for x in outputs], (8, 0, 240, np.inf)
    expected = faces_in(spec, Piece(None, core), (256, 256), outputs, Search(0.4))
    fields, stays, _ = device_nms.suppress_on_device(
        spec.detect, *jax.device_put((outputs, anchors, np.array(core))), 0.4
    )
    assert count // 4 <= len(expected) <= count
    for ours, theirs in zip(fields, vars(expected).values(), strict=True):
        np.testing.assert_allclose(np.asarray(ours)[np.asarray(stays)], theirs, atol=0.01)


def test_photos_of_every_shape_share_a_few_programs():
    rng, detect = np.random.default_rng(0), spec_of(DEFAULT_MODEL).detect
    shapes = [
        (round(height * one.scale), round(1024 * one.scale))
        for height in rng.integers(200, 2048, 500)
        for one in plan_passes(detect, "pyramid", height, 1024)
    ]
    batches = list(jax_runtime.plan_batches(shapes, accelerated=True, in_bulk=True))
    assert sorted(index for batch in batches for index in batch.pieces) == list(range(len(shapes)))
    assert len({batch.shape for batch in batches}) <= 12
    assert len(shapes) / sum(batch.shape[0] for batch in batches) > 0.9


@pytest.mark.parametrize("name", BUNDLED)
def test_the_bundled_graphs_are_in_step_with_the_bundled_weights(photo, name):
    model = load_model(name)
    expected = run_raw(export_raw(model), photo)
    faces = expected[1][0, 0] > 0.3
    for kind, score_error, offset_error in ("float", 0.005, 0.02), ("int8", 0.08, 0.3):
        offsets, scores, landmarks = run_raw(model.graphs[kind].read_bytes(), photo)
        np.testing.assert_allclose(scores, expected[1], atol=score_error)
        np.testing.assert_allclose(offsets[..., faces], expected[0][..., faces], atol=offset_error)
        np.testing.assert_allclose(
            landmarks[..., faces], expected[2][..., faces], atol=offset_error
        )
    assert faces.any() and model.spec == spec_of(name) and "non-commercial" in model.terms
    with pytest.raises(EmfaceError, match="branch 1 would give false faces"):
        Detector.load(name, branch=1)


def test_the_bundled_files_leave_the_wheel_under_25_megabytes():
    assert sum(path.stat().st_size for path in BUNDLED_DIR.glob("*/*")) < 24.5e6


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_model_keeps_its_ap_on_the_sample(shared, name):
    benchmark = open_benchmark(DataSource(shared / "wider"), "val")
    found = detect_all(Detector.load(name).for_benchmark(), benchmark.dataset.present)
    scores = [100 * curve.ap for curve in benchmark.curves(found).values()]
    assert scores == pytest.approx(SAMPLE_AP[name], abs=0.4)
