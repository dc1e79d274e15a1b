import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import plain_iou, random_boxes

from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import decode, encode
from emface_jax.spec import AnchorSpec
from emface_jax.training.losses import LOSSES, landmark_error
from emface_jax.training.matching import BACKGROUND, IGNORED, match, match_batch

ANCHORS = anchor_boxes(AnchorSpec((16, 32, 64), (1, 1.25)), 64, 64)
compiled_match = jax.jit(match, static_argnums=4)


def plain_match(faces, ignore, quota):
    overlap = np.array([[plain_iou(f, a) for a in ANCHORS] for f in faces]).reshape(
        -1, len(ANCHORS)
    )
    learn = [face for face in range(len(faces)) if not ignore[face]]
    owner = np.full(len(ANCHORS), BACKGROUND)

    def award(bids):
        for anchor in {anchor for _, anchor in bids}:
            rivals = [face for face, other in bids if other == anchor]
            owner[anchor] = max(rivals, key=lambda face: overlap[face, anchor])

    award([(f, a) for f in learn for a in range(len(ANCHORS)) if overlap[f, a] >= 0.35])
    award([(face, overlap[face].argmax()) for face in learn if overlap[face].any()])
    quota = quota or (owner >= 0).sum() // max(len(learn), 1)
    bids = []
    for face in learn:
        ranked = np.argsort(-overlap[face], kind="stable")
        free = [a for a in ranked if owner[a] < 0 and overlap[face, a] > 0.1]
        bids += [(face, a) for a in free[: max(0, quota - (owner == face).sum())]]
    award(bids)
    owner[(owner < 0) & (overlap[ignore] > 0.1).any(axis=0)] = IGNORED
    return owner


def run_match(faces, ignore, quota, capacity=40):
    spare = capacity - len(faces)
    padded = np.pad(faces, ((0, spare), (0, 0))), np.arange(capacity) < len(faces)
    return np.asarray(compiled_match(ANCHORS, *padded, np.pad(ignore, (0, spare)), quota))


@pytest.mark.parametrize("quota", [0, 4])
@pytest.mark.parametrize("count", [0, 1, 2, 5, 16, 17, 40])
def test_matching_agrees_with_the_plain_version(count, quota):
    rng = np.random.default_rng(count)
    faces = (random_boxes(rng, count, 50, 30) * 8).round() / 8  # so that float32 ties are exact
    ignore = rng.random(count) < 0.15
    np.testing.assert_array_equal(
        run_match(faces, ignore, quota), plain_match(faces, ignore, quota)
    )


def test_a_shared_best_anchor_goes_to_the_higher_iou():
    faces = np.array([ANCHORS[50] + [1, 1, -1, -1], ANCHORS[50]])
    assert run_match(faces, np.zeros(2, bool), 0)[50] == 1


def test_a_batch_is_matched_alike_one_by_one_and_together():
    rng, counts = np.random.default_rng(0), [3, 40, 0, 17, 1, 5, 33, 2, 2, 9, 0, 20, 7]
    faces = np.stack([(random_boxes(rng, 40, 50, 30) * 8).round() / 8 for _ in counts])
    labels = faces, np.arange(40) < np.array(counts)[:, None], rng.random((len(counts), 40)) < 0.1
    alone, together = (match_batch(jnp.asarray(ANCHORS), labels, 4, way) for way in (False, True))
    np.testing.assert_array_equal(alone, together)
    np.testing.assert_array_equal(together[3], plain_match(faces[3, :17], labels[2][3, :17], 4))


def test_landmark_error_by_hand_and_without_labels():
    faces = jnp.array([[0.0, 0, 50, 50], [0, 0, 50, 50], [0, 0, 10, 10]])
    targets = np.tile(np.float32([3, 4]), (3, 5, 1))
    targets[1] = np.nan
    error, slope = jax.vmap(jax.value_and_grad(landmark_error))(
        jnp.zeros((3, 5, 2)), targets, faces
    )
    np.testing.assert_allclose(error, [0.1, 0, 0], atol=0.005)  # unlabelled, and too small
    assert (slope[0] < 0).all() and not slope[1:].any()


def plain_multibox(offsets, logits, targets, owner):
    entropy = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(owner)), (owner >= 0) * 1]
    hardest = sorted(entropy[owner == BACKGROUND])[::-1][: 3 * max((owner >= 0).sum(), 1)]
    errors = np.abs(offsets - encode(targets, ANCHORS))[owner >= 0].ravel()
    box = sum(e * e / 2 if e < 1 else e - 0.5 for e in errors)
    return entropy[owner >= 0].sum() + sum(hardest), box


def plain_quality(offsets, logits, targets, owner):
    classes = box = 0
    for found, (back, face), target, who in zip(
        decode(offsets, ANCHORS), logits, targets, owner, strict=True
    ):
        p = np.exp(face) / (np.exp(face) + np.exp(back))
        q = plain_iou(found, target) if who >= 0 else 0
        if who != IGNORED:
            classes -= (p - q) ** 2 * (q * np.log(p) + (1 - q) * np.log(1 - p))
        if who >= 0:
            corners = np.reshape([found, target], (4, 2))
            apart = corners[:2].mean(axis=0) - corners[2:].mean(axis=0)
            box += 2 * (1 - q + (apart**2).sum() / (np.ptp(corners, axis=0) ** 2).sum())
    return classes, box


@pytest.mark.parametrize(
    ("name", "plain"), [("multibox", plain_multibox), ("quality", plain_quality)]
)
@pytest.mark.parametrize("share", [0, 0.05, 0.5])
def test_losses_agree_with_the_plain_versions(name, plain, share):
    rng, count = np.random.default_rng(1), len(ANCHORS)
    owner = rng.choice([0, BACKGROUND, IGNORED], count, p=[share, 0.9 - share, 0.1])
    offsets, logits = rng.normal(size=(count, 4)), rng.normal(size=(count, 2))
    targets = decode(rng.normal(size=(count, 4)), ANCHORS)
    ours = jax.jit(LOSSES[name])(offsets, logits, ANCHORS, targets, owner)
    np.testing.assert_allclose(ours, plain(offsets, logits, targets, owner), rtol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_and_gradients_are_finite_for_none_many_and_empty_faces(name):
    anchors = anchor_boxes(AnchorSpec((16, 32), (1, 1)), 256, 256)

    @jax.jit
    @jax.value_and_grad
    def loss(outputs, faces, present):
        owner = match(anchors, faces, present, jnp.zeros_like(present), 0)
        targets = jnp.where(owner[:, None] >= 0, faces[owner], anchors)
        return sum(LOSSES[name](outputs[:, :4], outputs[:, 4:], anchors, targets, owner))

    rng = np.random.default_rng(0)
    crowd, outputs = random_boxes(rng, 1968, 250, 12), rng.normal(size=(len(anchors), 6)) * 30
    everyone = np.ones(1968, bool)
    for faces, present in (
        (crowd, ~everyone),
        (crowd, everyone),
        (np.tile(crowd[:, :2], 2), everyone),
    ):
        value, gradient = loss(outputs, faces, present)
        assert 0 < value < np.inf and np.isfinite(gradient).all()


def test_no_face_of_a_crowd_is_dropped():
    anchors = anchor_boxes(AnchorSpec((16,), (1, 1)), 384, 384)
    faces = anchors.reshape(96, 96, 4)[::2, ::2].reshape(-1, 4)[:1968]
    owner = compiled_match(anchors, faces, np.ones(1968, bool), np.zeros(1968, bool), 0)
    assert set(np.asarray(owner)) >= set(range(1968))
