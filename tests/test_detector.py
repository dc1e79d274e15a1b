import dataclasses
import io
import multiprocessing
import pickle
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from helpers import FACE, LANDMARKS, ROOT, assert_same_faces, crowd, python, spec_of
from PIL import Image

from emface_jax import Detector, EmfaceError, Faces
from emface_jax.cores import cpu_quota
from emface_jax.inference import runtime, tiles
from emface_jax.inference.decoding import in_core
from emface_jax.inference.passes import Pass, plan_passes, views


def test_the_bundled_model_finds_the_astronaut(detector, photo):
    faces = detector(photo)
    assert_same_faces(faces.boxes, FACE, 0.8)
    assert faces.boxes.dtype == faces.scores.dtype == faces.landmarks.dtype == np.float32
    np.testing.assert_allclose(faces.landmarks[0], LANDMARKS, atol=8)


@pytest.mark.parametrize("shape", [(1, 1), (8, 4000), (4000, 8), (480, 640)])
def test_blank_and_noise_have_no_faces(detector, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    for faces in detector([noise, noise * 0, noise * 0 + 255, noise * 0 + 128]):
        assert faces.boxes.shape == (0, 4) and faces.scores.shape == (0,)
        assert faces.landmarks.shape == (0, 5, 2)


def test_a_face_that_fills_the_frame(detector, photo):
    faces = detector(cv2.resize(photo[50:180, 170:280], None, fx=10, fy=10))
    assert_same_faces(faces.boxes, (FACE - [170, 50, 170, 50]) * 10, 0.5)
    assert faces.boxes.min() >= 0 and (faces.boxes[:, 2:] <= [1100, 1300]).all()


def test_a_crowd_of_small_faces_meets_no_cap(detector, photo):
    image, boxes = crowd(photo, 40, 50, 28)
    faces = detector(image)
    assert_same_faces(faces.boxes, boxes, 0.5)
    assert (np.diff(faces.scores) <= 0).all()
    assert len(detector.for_benchmark()(image)) == 750


def test_no_face_is_lost_or_doubled_at_a_seam(detector, photo, monkeypatch):
    image, boxes = crowd(photo, 7, 11, 100)
    whole = detector(image)
    monkeypatch.setattr(tiles, "TILE_SIDE", 512)
    assert len(tiles.plan_tiles(detector.spec.model.anchors, *image.shape[:2])) >= 6
    assert_same_faces(detector(image).boxes, whole.boxes, 0.95)
    assert len(whole) == len(boxes)


def test_lists_and_threads_give_each_image_its_own_faces(detector, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / "photo.png")
    images = [photo, path, str(path), Image.fromarray(photo), io.BytesIO(path.read_bytes())]
    assert detector([]) == []
    for faces in detector(images):
        np.testing.assert_array_equal(faces.boxes, detector(photo).boxes)
    crops = [photo[shift:, 2 * shift :] for shift in range(0, 48, 6)] * 2
    with ThreadPoolExecutor(4) as pool:
        for together, alone in zip(pool.map(detector, crops), detector(crops), strict=True):
            np.testing.assert_array_equal(together.boxes, alone.boxes)


def test_any_iterable_and_encoded_bytes_are_taken(detector, photo):
    encoded = cv2.imencode(".png", photo[..., ::-1])[1].tobytes()
    for faces in detector(encoded), *detector(iter([bytearray(encoded), photo])):
        np.testing.assert_array_equal(faces.boxes, detector(photo).boxes)


@pytest.mark.parametrize("wrong", [None, 3, [None], {"a": 1}, b"no image", [[1, 2, 3]]])
def test_a_wrong_type_of_image_is_our_error(detector, wrong):
    with pytest.raises(EmfaceError):
        detector(wrong)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_process_pool_can_use_a_detector(photo, method):
    detector = Detector.load(threshold=0.6)
    expected = detector(photo)
    assert pickle.loads(pickle.dumps(detector)).threshold == 0.6
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for faces in pool.map(detector, [photo] * 3, timeout=120):
            np.testing.assert_allclose(faces.landmarks, expected.landmarks, atol=0.01)


def test_threads_follow_the_tightest_quota_of_a_container(tmp_path):
    (tmp_path / "pod/box").mkdir(parents=True)
    (tmp_path / "member").write_text("0::/pod/box\n")
    assert cpu_quota(tmp_path, tmp_path / "member") == np.inf
    (tmp_path / "pod/box/cpu.max").write_text("max 100000\n")
    (tmp_path / "pod/cpu.max").write_text("150000 100000\n")
    assert cpu_quota(tmp_path, tmp_path / "member") == 1.5


def test_an_accelerator_that_fails_to_start_leaves_the_cpu(emface, photo, tmp_path, monkeypatch):
    def fail():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    monkeypatch.setattr(runtime, "has_accelerator_plugin", lambda: True)
    monkeypatch.setattr("jax.default_backend", fail)
    Image.fromarray(photo).save(tmp_path / "a.png")
    status, out, messages = emface("detect", tmp_path / "a.png")
    assert status == 0 and '"boxes": [[' in out and "so the CPU is used" in messages


def test_min_face_skips_work_and_keeps_the_images_frame(detector, photo, tmp_path):
    image, boxes = crowd(photo, 3, 4, 400)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(tmp_path / "a.jpg", exif=exif)
    quick = dataclasses.replace(detector, min_face=160)
    pixels, shape = quick.read(tmp_path / "a.jpg")
    assert (pixels.shape, shape) == ((300, 400, 3), (1200, 1600))
    for source in tmp_path / "a.jpg", image:
        assert_same_faces(quick(source).boxes, boxes, 0.6)


@pytest.mark.parametrize("protocol", ["pyramid", "640", "multiscale"])
@pytest.mark.parametrize("seed", range(4))
def test_landmarks_follow_every_pass_and_tile(protocol, seed, monkeypatch):
    """A stand-in network reports three coloured squares as a face, wherever a piece shows them."""
    rng = np.random.default_rng(seed)
    image = np.zeros((*rng.integers(700, 1300, 2), 3), np.uint8)
    x, y = rng.integers(60, 600, 2)
    for channel, (left, top) in enumerate([(x, y), (x + 40, y), (x + 20, y + 40)]):
        image[top - 16 : top + 16, left - 16 : left + 16, channel] = 255

    def find(piece):
        rows, columns = np.indices(piece.pixels.shape[:2]) + 0.5
        light = piece.pixels.astype(float).transpose(2, 0, 1)
        if not light.any(axis=(1, 2)).all():
            return Faces.empty(landmarks=True)
        dots = np.array([[np.average(axis, weights=w) for axis in (columns, rows)] for w in light])
        eyes = dots[np.argsort(dots[:2, 0])]
        box = np.concatenate([dots.min(axis=0), dots.max(axis=0)])[None]
        faces = Faces(box, np.ones(1), np.vstack([eyes, dots[2], eyes])[None])
        return faces[in_core(box, np.array(piece.core))]

    monkeypatch.setattr(tiles, "TILE_SIDE", 512)
    spec = spec_of("emface_small").with_detect(pass_faces=(1, 900), pass_fit=400, last_pass_from=0)
    passes = plan_passes(spec.detect, protocol, *image.shape[:2])
    for one in passes:
        monkeypatch.setattr("emface_jax.inference.detector.plan_passes", lambda *_, p=one: [p])
        faces = Detector(spec, lambda pieces, *_: list(map(find, pieces)), 0.5, protocol)(image)
        expected = [(x, y), (x + 40, y), (x + 20, y + 40), (x, y), (x + 40, y)]
        np.testing.assert_allclose(faces.landmarks, [expected], atol=0.6 / min(1, one.scale))


@pytest.mark.parametrize("protocol", ["pyramid", "640", "multiscale"])
def test_every_protocol_gives_boxes_in_the_images_frame(detector, photo, protocol):
    faces = detector.for_benchmark(protocol)(photo[::2, ::2])
    assert_same_faces(faces.boxes[:1] * 2, FACE, 0.7)
    np.testing.assert_allclose(faces.landmarks[0] * 2, LANDMARKS, atol=10)


def test_landmarks_come_mostly_from_the_pass_that_sees_the_face_larger():
    """A face of 48 pixels is seen at 48 and at 24, so its two votes count 8 to 1."""

    def find(piece):
        scale = len(piece.pixels) / 200
        point = 10 if scale == 1 else 19
        box, points = np.float32([[0, 0, 48, 48]]), np.full((1, 5, 2), point, np.float32)
        return Faces(box * scale, np.float32([0.8]), points * scale)

    spec = spec_of("emface_small", {"detect.pass_fit": 100, "detect.pass_step": 2})
    detector = Detector(spec, lambda pieces, *_: list(map(find, pieces)), 0.5)
    np.testing.assert_allclose(detector(np.zeros((200, 200, 3), np.uint8)).landmarks, 11)


@pytest.mark.parametrize(("size", "count"), [(440, 0), (460, 1)])
def test_the_last_pass_alone_finds_only_faces_near_the_limit_of_the_one_before(size, count):
    """The third pass keeps faces of up to 128 * 4 pixels, and seven eighths of that is 448."""

    def find(piece):
        box, points = np.float32([[0, 0, size, size]]) / 8, np.zeros((1, 5, 2), np.float32)
        return Faces(box, np.float32([0.8]), points)[: int(len(piece.pixels) == 100)]

    detector = Detector(spec_of("emface_small"), lambda pieces, *_: list(map(find, pieces)), 0.02)
    assert detector(np.zeros((800, 800, 3), np.uint8)).scores == pytest.approx([0.8] * count)


def test_the_pyramid_by_hand():
    passes = plan_passes(spec_of("emface_r50").detect, "pyramid", 3000, 4000)
    assert passes == [Pass(1, 0, 512), Pass(1 / 4, 256, 2048), Pass(1 / 16, 1024)]
    assert plan_passes(spec_of("emface_r50").detect, "pyramid", 480, 640) == [Pass(1)]


def test_shrinking_averages_every_pixel():
    stripes = np.tile(np.uint8([255, 0, 0, 0])[None, :, None], (64, 16, 3))
    (view,) = views(stripes, stripes.shape, [Pass(0.25)])
    np.testing.assert_allclose(view, np.full((16, 16, 3), 64), atol=1)


def test_faces_can_be_filtered():
    faces = Faces(np.float32([[0, 0, 1, 1], [2, 2, 3, 3]]), np.float32([0.9, 0.4]))
    assert len(Faces.empty()) == 0 and faces[faces.scores > 0.5].boxes.tolist() == [[0, 0, 1, 1]]
    assert [(face.box[0], face.score > 0.5, face.landmarks) for face in faces] == [
        (0, True, None),
        (2, False, None),
    ]


def test_bad_settings_are_refused():
    for options in (
        {"threshold": 50},
        {"runtime": "onnx"},
        {"branch": 2},
        {"threads": -1},
        {"threshold": "0.5"},
        {"threads": 1.5},
        {"min_face": -1},
        {"min_face": None},
        {"model": 3},
        {"runtime": []},
    ):
        with pytest.raises(EmfaceError):
            Detector.load(**options)


def test_the_readme_example_needs_no_jax_no_network_and_no_cache(photo, tmp_path, empty_cache):
    Image.fromarray(photo).save(tmp_path / "photo.jpg")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    code = f"""
import os, sys
os.chdir({str(tmp_path)!r})
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(9))
{example}
print(len(faces), [name for name in ("jax", "openvino_telemetry") if name in sys.modules])
"""
    assert python(code).splitlines()[-1] == "1 []"
    assert not empty_cache.exists()
