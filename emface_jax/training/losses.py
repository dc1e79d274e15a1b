"""Losses for one image, as sums. The step divides them by the global batch's positives.

Each of `LOSSES` takes offsets [A, 4], logits [A, 2], anchors [A, 4], each anchor's target box
[A, 4] and the result of matching [A], and gives the class term and the box term.
"""

import jax
import jax.numpy as jnp
import optax
from jax import lax

from emface_jax.boxes import centres, decode, encode, iou, size_of
from emface_jax.training.matching import BACKGROUND

NEGATIVES_PER_POSITIVE = 3
DIOU_WEIGHT = 2.0
_SMALLEST_LANDMARK_FACE = 14
_CLEAR_LANDMARK_FACE = 40
_ROUNDED_TIP = 0.005  # a distance has no gradient at 0


def multibox_loss(
    offsets: jax.Array, logits: jax.Array, anchors: jax.Array, targets: jax.Array, owner: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The papers' loss: cross-entropy with hard negative mining, and smooth L1."""
    positive, negative = owner >= 0, owner == BACKGROUND
    margin = logits[:, 1] - logits[:, 0]
    entropy = jax.nn.softplus(jnp.where(positive, -margin, margin))
    hardest_first = jnp.argsort(jnp.where(negative, -lax.stop_gradient(margin), jnp.inf))
    wanted = jnp.arange(len(owner)) < NEGATIVES_PER_POSITIVE * jnp.maximum(positive.sum(), 1)
    mined = jnp.zeros_like(negative).at[hardest_first].set(wanted, unique_indices=True) & negative
    distance = optax.huber_loss(offsets, encode(targets, anchors)).sum(axis=-1)
    return entropy.sum(where=positive | mined), distance.sum(where=positive)


def quality_loss(
    offsets: jax.Array, logits: jax.Array, anchors: jax.Array, targets: jax.Array, owner: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Quality focal loss, where a positive's score learns its box's IoU, and distance-IoU."""
    positive = owner >= 0
    boxes = decode(offsets, anchors)
    quality = jnp.where(positive, lax.stop_gradient(iou(boxes, targets)), 0)
    focal = quality_focal(logits[:, 1] - logits[:, 0], quality)
    counted = positive | (owner == BACKGROUND)
    return focal.sum(where=counted), distance_iou(boxes, targets).sum(where=positive)


def quality_focal(margin: jax.Array, target: jax.Array) -> jax.Array:
    """Cross-entropy towards a score from 0 to 1, which fades as the two come close."""
    entropy = optax.sigmoid_binary_cross_entropy(margin, target)
    return entropy * (jax.nn.sigmoid(margin) - target) ** 2


def distance_iou(boxes: jax.Array, targets: jax.Array) -> jax.Array:
    hull = jnp.maximum(boxes, targets)[..., 2:] - jnp.minimum(boxes, targets)[..., :2]
    apart = ((centres(boxes) - centres(targets)) ** 2).sum(axis=-1)
    return DIOU_WEIGHT * (1 - iou(boxes, targets) + apart / ((hull**2).sum(axis=-1) + 1e-6))


def landmark_error(points: jax.Array, targets: jax.Array, boxes: jax.Array) -> jax.Array:
    """The mean distance of points [..., 5, 2] from their targets, as a share of the face's size.

    Targets that are NaN, and faces too small to show their features, count for nothing. Other
    small faces count for less, since a pixel of their labels is mostly noise.
    """
    size = size_of(boxes)[..., None]
    counted = jnp.isfinite(targets).all(axis=-1) & (size > _SMALLEST_LANDMARK_FACE)
    apart = (points - jnp.nan_to_num(targets)) / jnp.maximum(size[..., None], _CLEAR_LANDMARK_FACE)
    distance = jnp.sqrt((apart**2).sum(axis=-1) + _ROUNDED_TIP**2) - _ROUNDED_TIP
    return jnp.where(counted, distance, 0).mean(axis=-1)


LOSSES = {"multibox": multibox_loss, "quality": quality_loss}
