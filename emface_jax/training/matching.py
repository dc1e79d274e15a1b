"""Which face each anchor learns, on static shapes and for any number of faces."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from emface_jax.boxes import area, iou

BACKGROUND = -1
IGNORED = -2
POSITIVE_IOU = 0.35
FALLBACK_IOU = 0.1
AVERAGE_QUOTA = 0
CHUNK = 16  # faces compared with the anchors at once; this bounds the memory
_GROUPS = 6


class _Claims(NamedTuple):
    """The best bid for each anchor so far. Ties go to the earlier face."""

    overlap: jax.Array
    face: jax.Array

    def outbid(self, bids: jax.Array, start: jax.Array) -> _Claims:
        """Take in the bids [CHUNK, A] of the faces numbered from `start`."""
        best = bids.max(axis=0)
        face = jnp.where(best > self.overlap, start + bids.argmax(axis=0), self.face)
        return _Claims(jnp.maximum(best, self.overlap), face)


def _best_of_each_row(overlaps: jax.Array, wanted: jax.Array) -> jax.Array:
    """Keep the `wanted[i]` largest overlaps of row i, and zero the rest."""
    columns = jnp.arange(overlaps.shape[1])

    def take(rank: jax.Array, left: jax.Array) -> jax.Array:
        chosen = (columns == left.argmax(axis=1, keepdims=True)) & (rank < wanted[:, None])
        return jnp.where(chosen, 0, left)

    return overlaps - lax.fori_loop(0, wanted.max(), take, overlaps)


def match(
    anchors: jax.Array, boxes: jax.Array, present: jax.Array, ignore: jax.Array, quota: int
) -> jax.Array:
    """For each anchor [A, 4], the index of its face in `boxes` [F, 4], `BACKGROUND` or `IGNORED`.

    An anchor is positive at `POSITIVE_IOU`, and each face keeps its best anchor. A face left with
    fewer than `quota` anchors (`AVERAGE_QUOTA`: the image's average) then takes its best free ones
    above `FALLBACK_IOU`. An anchor that two faces want goes to the higher IoU. Anchors above
    `FALLBACK_IOU` with a face marked `ignore` are not background. Time grows with the last row that
    is `present`, not with the padding.
    """
    spare = -len(boxes) % CHUNK
    boxes = jnp.pad(boxes, ((0, spare), (0, 0)))
    present, ignore = jnp.pad(present, (0, spare)), jnp.pad(ignore, (0, spare))
    learn = present & ~ignore & (area(boxes) > 0)
    rows = jnp.max(jnp.where(present, jnp.arange(len(boxes)) + 1, 0))

    def chunk(values: jax.Array, start: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(values, start, CHUNK)

    def over_chunks[Carry](
        visit: Callable[[jax.Array, jax.Array, Carry], Carry], carry: Carry
    ) -> Carry:
        def body(index: jax.Array, carry: Carry) -> Carry:
            start = index * CHUNK
            return visit(start, iou(chunk(boxes, start)[:, None], anchors), carry)

        return lax.fori_loop(0, -(-rows // CHUNK), body, carry)

    def stage_one(
        start: jax.Array, overlaps: jax.Array, carry: tuple[_Claims, _Claims, jax.Array]
    ) -> tuple[_Claims, _Claims, jax.Array]:
        nearest, kept, ignored = carry
        ignored |= (chunk(present & ignore, start)[:, None] & (overlaps > FALLBACK_IOU)).any(axis=0)
        overlaps = jnp.where(chunk(learn, start)[:, None], overlaps, 0)
        best = jnp.arange(len(anchors)) == overlaps.argmax(axis=1, keepdims=True)
        return (
            nearest.outbid(overlaps, start),
            kept.outbid(jnp.where(best, overlaps, 0), start),
            ignored,
        )

    unclaimed = _Claims(jnp.zeros(len(anchors)), jnp.full(len(anchors), BACKGROUND))
    nearest, kept, ignored = over_chunks(
        stage_one, (unclaimed, unclaimed, jnp.zeros(len(anchors), bool))
    )
    owner = jnp.where(nearest.overlap >= POSITIVE_IOU, nearest.face, BACKGROUND)
    owner = jnp.where(kept.face >= 0, kept.face, owner)

    counts = jnp.zeros(len(boxes), int).at[owner].add(jnp.where(owner >= 0, 1, 0))
    share = counts.sum() // jnp.maximum(learn.sum(), 1) if quota == AVERAGE_QUOTA else quota
    wanted = jnp.where(learn, share - counts, 0)

    def stage_two(start: jax.Array, overlaps: jax.Array, claims: _Claims) -> _Claims:
        free = jnp.where((owner < 0) & (overlaps > FALLBACK_IOU), overlaps, 0)
        return claims.outbid(_best_of_each_row(free, chunk(wanted, start)), start)

    owner = jnp.where(owner >= 0, owner, over_chunks(stage_two, unclaimed).face)
    return jnp.where((owner < 0) & ignored, IGNORED, owner)


def match_batch(
    anchors: jax.Array, faces: tuple[jax.Array, jax.Array, jax.Array], quota: int, together: bool
) -> jax.Array:
    """`match` for a batch's boxes, `present` and `ignore`, one image at a time or `together`.

    Images that are matched together all take as long as the most crowded one, so they go in groups
    of like crowds.
    """

    def match_one(one: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        return match(anchors, *one, quota)

    if not together:
        return lax.map(match_one, faces)
    order = jnp.argsort(faces[1].sum(axis=1))
    by_crowd = tuple(values[order] for values in faces)
    owners = lax.map(match_one, by_crowd, batch_size=max(1, len(order) // _GROUPS))
    return owners[jnp.argsort(order)]
