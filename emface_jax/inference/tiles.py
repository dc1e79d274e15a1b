"""Cutting a large view into overlapping tiles, so that the network's memory stays bounded."""

import math
from typing import NamedTuple

import numpy as np

from emface_jax.anchors import FIRST_STRIDE
from emface_jax.inference.decoding import Piece
from emface_jax.spec import AnchorSpec

TILE_SIDE = 2048  # a view with no more pixels than this squared is not cut
_LEAST_MARGIN = 128


class Span(NamedTuple):
    """A tile along one axis: what it sees, and the core that it answers for."""

    start: int
    stop: int
    core_start: float
    core_stop: float


class Tile(NamedTuple):
    rows: Span
    columns: Span

    def cut(self, view: np.ndarray) -> Piece:
        rows, columns = self
        core = (
            *(columns.core_start - columns.start, rows.core_start - rows.start),
            *(columns.core_stop - columns.start, rows.core_stop - rows.start),
        )
        return Piece(view[rows.start : rows.stop, columns.start : columns.stop], core)

    @property
    def corner(self) -> tuple[int, int]:
        """Its left and top in the view."""
        return self.columns.start, self.rows.start


def plan_tiles(spec: AnchorSpec, height: int, width: int) -> list[Tile]:
    """Tiles on the grid of the coarsest level, so each anchor of the view is in one core."""
    if height * width <= TILE_SIDE**2:
        return [Tile(Span(0, height, 0, math.inf), Span(0, width, 0, math.inf))]
    grid = FIRST_STRIDE << (len(spec.sizes) - 1)
    margin = grid * math.ceil(max(_LEAST_MARGIN, max(spec.sizes) / 2) / grid)
    rows, columns = _spans(height, grid, margin), _spans(width, grid, margin)
    return [Tile(row, column) for row in rows for column in columns]


def _spans(length: int, grid: int, margin: int) -> list[Span]:
    count = max(1, math.ceil((length - 2 * margin) / max(TILE_SIDE - 2 * margin, grid)))
    step = grid * math.ceil((length - 2 * margin) / count / grid)
    seams = [margin + step * index for index in range(1, count)]
    return [
        Span(max(0, start - margin), int(min(length, stop + margin)), start, stop)
        for start, stop in zip([0, *seams], [*seams, math.inf], strict=True)
    ]
