"""Thresholding, decoding and NMS in JAX, on static shapes, with the same result as the host's."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from emface_jax.boxes import iou
from emface_jax.inference.decoding import decoded, in_core
from emface_jax.spec import DetectSpec

CANDIDATES = 2048  # a piece with more is suppressed on the host


class Suppressed(NamedTuple):
    """The best candidates, best first."""

    fields: tuple[jax.Array, jax.Array, jax.Array | None]  # those of `Faces`
    stays: jax.Array
    passing: jax.Array  # how many anchors were above the threshold


def suppress_on_device(
    spec: DetectSpec,
    outputs: Sequence[jax.Array],
    anchors: jax.Array,
    core: jax.Array,
    threshold: jax.Array,
) -> Suppressed:
    scores = jnp.where(in_core(anchors, core), outputs[1][:, 0], -1)
    passing = (scores > threshold).sum()
    best, rows = lax.top_k(scores, min(CANDIDATES, len(scores)))
    boxes, scores, points = decoded(outputs, rows, anchors[rows])
    candidate = best > threshold
    covers = jnp.triu(iou(boxes[:, None], boxes) > spec.nms_iou, 1) & candidate

    # Greedy NMS is the fixed point of "keep each box that no kept, better box covers".
    def again(pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return candidate & ~(covers & pair[0][:, None]).any(axis=0), pair[0]

    stays, _ = lax.while_loop(lambda p: (p[0] != p[1]).any(), again, again((candidate, candidate)))
    if spec.vote:
        owner = jnp.where(stays, jnp.arange(len(rows)), (covers & stays[:, None]).argmax(axis=0))
        weights = jnp.where(candidate, scores + 1e-12, 0)
        totals = jnp.maximum(jnp.zeros_like(weights).at[owner].add(weights), 1e-20)

        def voted(values: jax.Array) -> jax.Array:
            flat = values.reshape(len(values), -1)
            sums = jnp.zeros_like(flat).at[owner].add(flat * weights[:, None])
            return (sums / totals[:, None]).reshape(values.shape)

        boxes, points = jax.tree.map(voted, (boxes, points))
    return Suppressed((boxes, scores, points), stays, passing)
