"""Distillation: what a network learns from another model, which sees the same crops."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from emface_jax.boxes import decode, decode_points
from emface_jax.models.layers import Mode, compute_dtype
from emface_jax.models.network import Outputs, require_fit
from emface_jax.spec import NetworkSpec
from emface_jax.storage.weights import Model
from emface_jax.training.lessons import lesson
from emface_jax.training.losses import distance_iou, landmark_error, quality_focal
from emface_jax.training.objective import batch_anchors
from emface_jax.training.step import AXIS, Arrays, Objective, Recipe

# Weights at the start and at the end of a run.
_OUTPUT_WEIGHTS = 1.0, 0.5
_FEATURE_WEIGHTS = 1.5, 0.1

_SCORE_WEIGHT = 2.0
_LEAST_SCORE = 0.2  # the teacher's boxes and landmarks are taught where it scores above this
_RIDGE = 1e-3


def with_teacher(
    objective: Objective, spec: NetworkSpec, recipe: Recipe, teacher: Model
) -> Objective:
    """Add a teacher's terms. Any model serves, since all have their anchors in the same cells.

    The teacher runs in the step, unless the batch brings its lesson along.
    """
    require_fit(teacher.spec.model, teacher.variables)
    mode = Mode(dtype=compute_dtype(recipe.precision))

    def sums(ours: Outputs, batch: Arrays, progress: jax.Array, constants: Any) -> Arrays:
        terms = objective.sums(ours, batch, progress, constants["labels"])
        if "taught_scores" not in batch:
            batch = batch | lesson(teacher.spec, constants["teacher"], batch["image"], mode)
        anchors = batch_anchors(spec, batch), batch_anchors(teacher.spec.model, batch)
        taught = _output_terms(ours, batch, anchors, recipe.landmark_weight)
        shares = (
            unexplained_share(features, batch[name])
            for stage, features in enumerate(ours.features)
            if (name := f"taught_features{stage}") in batch
        )
        # The step divides by the positives, and this term is a mean already.
        features = sum(shares) * terms["positives"]

        def now(weights: tuple[float, float]) -> jax.Array:
            return weights[0] + progress * (weights[1] - weights[0])

        terms |= {name: now(_OUTPUT_WEIGHTS) * value for name, value in taught.items()}
        return terms | {"taught_feature_loss": now(_FEATURE_WEIGHTS) * features}

    return Objective(sums, {"labels": objective.constants, "teacher": teacher.variables})


def _output_terms(
    ours: Outputs, batch: Arrays, anchors: tuple[jax.Array, jax.Array], landmark_weight: float
) -> Arrays:
    """Over the levels that both have. In a photo without people, the teacher can only be wrong."""
    common = min(map(len, anchors))
    our_anchors, their_anchors = (each[:common] for each in anchors)
    scores = jnp.where(batch["background"][:, None], 0, batch["taught_scores"][:, :common, 0])
    weights = jnp.where(scores > _LEAST_SCORE, scores, 0)
    their_boxes = decode(batch["taught_offsets"][:, :common], their_anchors)
    distance = distance_iou(decode(ours.offsets[:, :common], our_anchors), their_boxes)
    terms = {
        "taught_score_loss": _SCORE_WEIGHT * quality_focal(ours.margin[:, :common], scores).sum(),
        "taught_box_loss": (weights * distance).sum(),
    }
    if ours.landmarks is not None and "taught_landmarks" in batch:
        error = landmark_error(
            decode_points(ours.landmarks[:, :common], our_anchors),
            decode_points(batch["taught_landmarks"][:, :common], their_anchors),
            their_boxes,
        )
        terms["taught_landmark_loss"] = landmark_weight * (weights * error).sum()
    return terms


def unexplained_share(ours: jax.Array, theirs: jax.Array) -> jax.Array:
    """The squared error of the best 1x1 convolution from our features to theirs, standardised.

    That convolution is solved for in each step, so teaching adds nothing to a checkpoint.
    """
    ours, theirs = _standardised(ours), _standardised(theirs)
    fixed = lax.stop_gradient(ours)
    gram, cross = lax.pmean((fixed.T @ fixed / len(ours), fixed.T @ theirs / len(ours)), AXIS)
    kernel = jnp.linalg.solve(gram + _RIDGE * jnp.eye(len(gram)), cross)
    return ((ours @ kernel - theirs) ** 2).mean()


def _standardised(features: jax.Array) -> jax.Array:
    rows = features.reshape(-1, features.shape[-1]).astype(jnp.float32)
    mean, square = lax.pmean(lax.stop_gradient((rows.mean(axis=0), (rows**2).mean(axis=0))), AXIS)
    return (rows - mean) * lax.rsqrt(jnp.maximum(square - mean**2, 0) + 1e-3)
