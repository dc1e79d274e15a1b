"""Aligned crops."""

import numpy as np
import pytest
from helpers import LANDMARKS
from PIL import Image
from skimage import transform

from emface_jax import EmfaceError, Faces, align
from emface_jax.media.alignment import TEMPLATE, similarity


def faces_at(points):
    return Faces(np.zeros((1, 4)), np.ones(1), np.float32(points)[None])


@pytest.mark.parametrize("seed", range(6))
def test_it_agrees_with_scikit_image_where_it_does_not_shrink(photo, seed):
    rng, size = np.random.default_rng(seed), [112, 150, 256][seed % 3]
    place = transform.SimilarityTransform(scale=rng.uniform(0.4, 0.9), rotation=rng.uniform(0, 7))
    points = place(TEMPLATE - 56) + rng.normal(size=(5, 2)) + rng.uniform(0, (448, 320))
    points = points.astype(np.float32).astype(float)
    theirs = transform.estimate_transform("similarity", points, TEMPLATE * size / 112)
    np.testing.assert_allclose(
        similarity(points, TEMPLATE * size / 112), theirs.params[:2], atol=1e-6
    )
    expected = transform.warp(photo, theirs.inverse, output_shape=(size, size), preserve_range=True)
    (crop,) = align(photo, faces_at(points), size)
    assert np.abs(crop - expected).mean() < 0.3 and np.abs(crop - expected).max() < 4


def test_shrinking_neither_aliases_nor_shifts():
    image = np.zeros((1500, 1500, 3), np.uint8)
    image[:, ::2] = 200
    points = TEMPLATE * 9.3 + 200
    x, y = points[2].round().astype(int)
    image[y - 40 : y + 41, x - 40 : x + 41, 0] = 255
    (crop,) = align(image, faces_at(points))
    assert np.abs(crop[..., 1] - 100.0).max() < 15
    np.testing.assert_allclose(
        np.argwhere(crop[..., 0] > 180).mean(axis=0)[::-1], TEMPLATE[2], atol=0.5
    )


def test_a_face_at_the_edge_is_padded_and_no_face_gives_no_crop(photo):
    (crop,) = align(photo[:, 190:], faces_at(LANDMARKS - (190, 0)))
    assert not crop[:, :20].any() and crop[:, 40:].mean() > 50
    assert not align(photo, faces_at(LANDMARKS + 5000)).any()
    assert align(photo, Faces.empty(landmarks=True), 64).shape == (0, 64, 64, 3)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 30, -30])
def test_a_turned_portrait_gives_an_upright_crop(detector, photo, degrees):
    centre = np.array([224, 120])
    turn = transform.SimilarityTransform(translation=-centre) + transform.SimilarityTransform(
        rotation=np.radians(degrees), translation=(110, 110)
    )
    image = transform.warp(photo, turn.inverse, output_shape=(220, 220), preserve_range=True)
    matrix = similarity(detector(image.astype(np.uint8)).landmarks[0], TEMPLATE)
    eyes = turn(LANDMARKS[:2]) @ matrix[:, :2].T + matrix[:, 2]
    assert np.linalg.norm(eyes - TEMPLATE[:2], axis=1).max() < 5


def test_crop_writes_each_face_from_the_full_size_photo(emface, detector, photo, tmp_path):
    Image.fromarray(np.hstack([photo, photo[:, ::-1]])).save(source := tmp_path / "a.jpg")
    assert emface("crop", source, "--out", tmp_path / "out", "--size=150")[0] == 0
    crops = [np.asarray(Image.open(path)) for path in sorted((tmp_path / "out").glob("a-*.png"))]
    np.testing.assert_allclose(crops, align(source, detector(source), 150), atol=8)
    assert np.shape(crops) == (2, 150, 150, 3)


def test_a_model_without_landmarks_gets_a_clear_message(refused, stored, photo, tmp_path):
    assert "needs landmarks" in refused(
        "crop", tmp_path, "--out=x", "--model", stored / "weights.safetensors"
    )
    for faces, size in (Faces.empty(), 112), (LANDMARKS, 112), (faces_at(LANDMARKS), 0):
        with pytest.raises(EmfaceError):
            align(photo, faces, size)
