import dataclasses
import io
import re
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from helpers import FACE, ROOT, assert_same_faces, python, spec_of
from PIL import Image

from emface_jax import Detector, EmfaceError, Faces
from emface_jax.inference import tiles
from emface_jax.inference.passes import Pass, plan_passes, views
from emface_jax.inference.second_look import confirmed


def crowd(photo, rows, columns, side):
    """A grid of one face, and its boxes."""
    cell = cv2.resize(photo[15:215, 125:325], (side, side), interpolation=cv2.INTER_AREA)
    corners = [[x, y, x, y] for y in range(rows) for x in range(columns)]
    boxes = (FACE - [125, 15, 125, 15]) * side / 200 + np.multiply(corners, side)
    return np.tile(cell, (rows, columns, 1)), boxes


def test_the_bundled_model_finds_the_astronaut(detector, photo):
    faces = detector(photo)
    assert_same_faces(faces.boxes, FACE, 0.8)
    assert faces.boxes.dtype == faces.scores.dtype == np.float32


@pytest.mark.parametrize("shape", [(1, 1), (8, 4000), (4000, 8), (480, 640)])
def test_blank_and_noise_have_no_faces(detector, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    for faces in detector([noise, noise * 0, noise * 0 + 255, noise * 0 + 128]):
        assert faces.boxes.shape == (0, 4) and faces.scores.shape == (0,)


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


@pytest.mark.parametrize(
    ("runtime", "precision"), [("openvino", "float32"), ("openvino", "auto"), ("jax", "float32")]
)
def test_runtimes_agree(photo, runtime, precision):
    detector = dataclasses.replace(
        Detector.load(runtime=runtime, precision=precision), protocol="original"
    )
    detector.runtime.batch = 2
    small, mirrored = photo[::2, ::2], FACE[[2, 1, 0, 3]] * [-1, 1, -1, 1] + [448, 0, 448, 0]
    found = detector([small, small[:, ::-1], small])
    for faces, box in zip(found, [FACE, mirrored, FACE], strict=True):
        assert_same_faces(faces.boxes * 2, box, 0.75)


@pytest.mark.parametrize("protocol", ["pyramid", "640", "multiscale"])
def test_every_protocol_gives_boxes_in_the_images_frame(detector, photo, protocol):
    faces = detector.for_benchmark(protocol)(photo[::2, ::2])
    assert_same_faces(faces.boxes[:1] * 2, FACE, 0.7)


def test_the_pyramid_by_hand():
    passes = plan_passes(spec_of("emface_r50").detect, "pyramid", 3000, 4000)
    assert passes == [Pass(1, 0, 512), Pass(1 / 4, 256, 2048), Pass(1 / 16, 1024)]
    assert plan_passes(spec_of("emface_r50").detect, "pyramid", 480, 640) == [Pass(1)]


def test_the_second_look_by_hand():
    boxes = np.float32([[0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 210, 10], [300, 0, 350, 50]])
    faces = Faces(boxes, np.float32([0.9, 0.8, 0.7, 0.6]))
    coarse = Faces(boxes[[0, 3]] + np.float32([[2], [25]]), np.float32([0.4, 0.4]))
    kept = confirmed(faces, {Pass(1, 0, 128): faces, Pass(0.5, 24): coarse}, 0.45)
    # Seen twice, and too small for the second pass. The last one's second box is too far off.
    np.testing.assert_array_equal(kept.boxes, boxes[[0, 2]])


def test_shrinking_averages_every_pixel():
    stripes = np.tile(np.uint8([255, 0, 0, 0])[None, :, None], (64, 16, 3))
    (view,) = views(stripes, [Pass(0.25)])
    np.testing.assert_allclose(view, np.full((16, 16, 3), 64), atol=1)


def test_faces_can_be_filtered():
    faces = Faces(np.float32([[0, 0, 1, 1], [2, 2, 3, 3]]), np.float32([0.9, 0.4]))
    assert len(Faces.empty()) == 0 and faces[faces.scores > 0.5].boxes.tolist() == [[0, 0, 1, 1]]


def test_bad_settings_are_refused():
    for options in {"threshold": 50}, {"runtime": "onnx"}, {"branch": 2}, {"threads": -1}:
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
