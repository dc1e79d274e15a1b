"""What a network learns from the labels."""

from typing import Any

import jax
import jax.numpy as jnp

from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import decode_points
from emface_jax.models.network import Outputs
from emface_jax.spec import NetworkSpec
from emface_jax.training import step
from emface_jax.training.losses import LOSSES, landmark_error
from emface_jax.training.matching import match_batch
from emface_jax.training.step import Arrays, Objective, Recipe


def batch_anchors(spec: NetworkSpec, batch: Arrays) -> jax.Array:
    return jnp.asarray(anchor_boxes(spec.anchors, *batch["image"].shape[1:3]))


def from_labels(spec: NetworkSpec, recipe: Recipe) -> Objective:
    """Classes and boxes by `train.loss`, and landmarks where a face has them."""

    def sums(outputs: Outputs, batch: Arrays, _progress: jax.Array, _constants: Any) -> Arrays:
        anchors = batch_anchors(spec, batch)
        faces = batch["boxes"], batch["present"], batch["ignore"]
        owner = match_batch(anchors, faces, recipe.anchor_quota, step.on_accelerator())
        positive = owner >= 0
        own = jax.vmap(lambda values, rows: values[rows])
        targets = jnp.where(positive[..., None], own(batch["boxes"], owner), anchors)
        classes, boxes = jax.vmap(LOSSES[recipe.loss], (0, 0, None, 0, 0))(
            outputs.offsets, outputs.logits, anchors, targets, owner
        )
        terms = {
            "class_loss": (
                jnp.where(batch["background"], recipe.background_weight, 1) * classes
            ).sum(),
            "box_loss": boxes.sum(),
            "positives": positive.sum(dtype=jnp.float32),
        }
        if outputs.landmarks is not None:
            points = decode_points(outputs.landmarks, anchors)
            error = landmark_error(points, own(batch["landmarks"], owner), targets)
            terms["landmark_loss"] = recipe.landmark_weight * error.sum(where=positive)
        return terms

    return Objective(sums)
