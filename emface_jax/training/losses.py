"""Losses for one image, as sums. The step divides them by the global batch's positives.

Each takes offsets [A, 4], logits [A, 2], anchors [A, 4], each anchor's target box [A, 4] and the
result of matching [A], and gives the class term and the box term.
"""

import jax
import jax.numpy as jnp
import optax
from jax import lax

from emface_jax.boxes import centres, decode, encode, iou
from emface_jax.training.matching import BACKGROUND

NEGATIVES_PER_POSITIVE = 3
DIOU_WEIGHT = 2.0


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
    overlap = iou(boxes, targets)
    quality = jnp.where(positive, lax.stop_gradient(overlap), 0)
    margin = logits[:, 1] - logits[:, 0]
    entropy = optax.sigmoid_binary_cross_entropy(margin, quality)
    focal = entropy * (jax.nn.sigmoid(margin) - quality) ** 2

    hull = jnp.maximum(boxes[:, 2:], targets[:, 2:]) - jnp.minimum(boxes[:, :2], targets[:, :2])
    apart = ((centres(boxes) - centres(targets)) ** 2).sum(axis=-1)
    distance = 1 - overlap + apart / ((hull**2).sum(axis=-1) + 1e-6)
    counted = positive | (owner == BACKGROUND)
    return focal.sum(where=counted), DIOU_WEIGHT * distance.sum(where=positive)


LOSSES = {"multibox": multibox_loss, "quality": quality_loss}
