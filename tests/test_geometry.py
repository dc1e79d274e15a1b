import numpy as np
import pytest
from helpers import plain_iou, random_boxes

from emface_jax import Faces, boxes
from emface_jax.anchors import anchor_boxes
from emface_jax.faces import Labels, scaling
from emface_jax.inference.decoding import in_core
from emface_jax.inference.nms import overlapping_pairs, suppress
from emface_jax.inference.tiles import TILE_SIDE, plan_tiles
from emface_jax.pixels import turned
from emface_jax.spec import AnchorSpec

SIX_LEVELS = AnchorSpec((16, 32, 64, 128, 256, 512), (1, 1.25))


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0, 0, 10, 10], 1),
        ([5, 0, 15, 10], 1 / 3),
        ([2, 2, 7, 7], 1 / 4),
        ([10, 0, 20, 10], 0),
        ([5, 5, 5, 5], 0),
        ([8, 8, 2, 2], 0),
    ],
)
def test_iou_by_hand(other, expected):
    assert boxes.iou(np.array([0.0, 0, 10, 10]), np.array(other)) == pytest.approx(expected)


def test_offsets_by_hand():
    anchor, box = np.array([0.0, 0, 10, 20]), np.array([-4.0, 4, 16, 24])
    np.testing.assert_allclose(boxes.encode(box, anchor), [1, 2, np.log(2) / 0.2, 0])


def test_decoding_undoes_encoding():
    rng = np.random.default_rng(0)
    faces, anchors = random_boxes(rng, 500), random_boxes(rng, 500)
    np.testing.assert_allclose(
        boxes.decode(boxes.encode(faces, anchors), anchors), faces, atol=1e-3
    )


def test_anchors_by_hand():
    anchors = anchor_boxes(AnchorSpec((16, 32), (1, 1.25)), height=5, width=9)
    assert len(anchors) == 2 * 3 + 1 * 2
    expected = [[-6, -8, 10, 12], [-2, -8, 14, 12], [-6, -4, 10, 16], [-4, -16, 28, 24]]
    np.testing.assert_array_equal(anchors[[0, 1, 3, 7]], expected)


def plain_nms(faces, threshold):
    groups = {}
    for index, box in enumerate(faces.boxes):
        overlaps = boxes.iou(box, faces.boxes[list(groups)]) > threshold
        groups.setdefault(list(groups)[overlaps.argmax()] if overlaps.any() else index, []).append(
            index
        )
    return groups


@pytest.mark.parametrize(("count", "extent"), [(0, 1), (1, 1), (40, 5), (300, 100), (2500, 200)])
@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7])
def test_nms_and_voting_agree_with_the_plain_loop(count, extent, threshold):
    rng = np.random.default_rng(count)
    scores = np.sort(rng.uniform(0.1, 1, count).round(2))[::-1].astype(np.float32)
    faces = Faces(random_boxes(rng, count, extent), scores, rng.normal(size=(count, 5, 2)))
    groups = plain_nms(faces, threshold)
    np.testing.assert_array_equal(suppress(faces, threshold).boxes, faces.boxes[list(groups)])
    means = [
        np.average(faces.boxes[rows], axis=0, weights=scores[rows]) for rows in groups.values()
    ]
    voted = suppress(faces, threshold, vote=True)
    np.testing.assert_allclose(voted.boxes, np.reshape(means, (-1, 4)), atol=1e-3)
    means = [np.average(faces.landmarks[rows], 0, scores[rows]) for rows in groups.values()]
    np.testing.assert_allclose(voted.landmarks, np.reshape(means, (-1, 5, 2)), atol=1e-3)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.45])
@pytest.mark.parametrize("seed", range(3))
def test_overlapping_pairs_are_found_once_each_among_boxes_of_all_sizes(seed, threshold):
    rng = np.random.default_rng(seed)
    some = np.vstack([random_boxes(rng, 200, 300, side) for side in (4, 30, 400)]) - 50
    some[:20] = some[:20].round(-1)  # some of no size, and some alike
    expected = np.argwhere(np.triu(boxes.iou(some[:, None], some) > threshold, 1))
    assert sorted(zip(*overlapping_pairs(some, threshold), strict=True)) == list(
        map(tuple, expected)
    )


def test_a_record_follows_a_mirror_and_a_turn_by_hand():
    points = np.float32([[[12, 24], [18, 24], [15, 30], [13, 36], [17, 36]]])
    labels = Labels.of([10, 20, 20, 40]).replace(landmarks=points)
    mirrored = labels.transformed(scaling(-1, 1, (100, 0)))
    assert mirrored.boxes.tolist() == [[80, 20, 90, 40]]
    assert mirrored.landmarks[0, :, 0].tolist() == [82, 88, 85, 83, 87]
    turned = labels.transformed(np.array([[0, -1, 100], [1, 0, 0]]))
    assert turned.boxes.tolist() == [[60, 10, 80, 20]]
    assert turned.landmarks[0, :2].tolist() == [[76, 12], [76, 18]]


def test_a_suppressed_box_suppresses_nothing():
    chain = np.array([[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]], np.float32)
    assert plain_iou(chain[0], chain[2]) < 0.4 < plain_iou(chain[1], chain[2])
    kept = suppress(Faces(chain, np.array([0.9, 0.8, 0.7])), 0.4)
    np.testing.assert_array_equal(kept.boxes, chain[[0, 2]])


@pytest.mark.parametrize("seed", range(8))
def test_each_anchor_is_in_one_tile_with_room_around_it(seed):
    rng = np.random.default_rng(seed)
    height = int(rng.integers(100, 5000))
    width = int(rng.integers(4_200_000, 7_000_000) // height)
    kept = []
    for tile in plan_tiles(SIX_LEVELS, height, width):
        piece = tile.cut(np.empty((height, width, 0)))
        shape = piece.pixels.shape[:2]
        assert max(shape) <= TILE_SIDE
        anchors = anchor_boxes(SIX_LEVELS, *shape)
        kept.append(anchors[in_core(anchors, np.array(piece.core))] + tile.corner * 2)
        for span, length in zip(tile, (height, width), strict=True):
            assert span.start == 0 or span.core_start - span.start >= 256
            assert span.stop == length or span.stop - span.core_stop >= 256
    weights = [1, 1e5, 1e-3, 1e-2]  # one number for each anchor
    whole = anchor_boxes(SIX_LEVELS, height, width)
    np.testing.assert_array_equal(np.sort(np.vstack(kept) @ weights), np.sort(whole @ weights))


@pytest.mark.parametrize("quarters", range(-3, 5))
def test_a_box_turns_with_its_pixels(quarters):
    image = np.zeros((20, 30, 3), np.uint8)
    image[3:8, 10:22] = 255
    rows, columns = np.nonzero(turned(image, quarters)[..., 0])
    box = Labels.of([[10, 3, 22, 8]]).turned(quarters, 20, 30).boxes[0]
    assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (turned(image, quarters) == np.rot90(image, quarters)).all()
