"""Anchors: one to a cell, level by level and row by row, at strides 4, 8, 16 and so on."""

import numpy as np

from emface_jax.boxes import from_centres
from emface_jax.spec import AnchorSpec

FIRST_STRIDE = 4


def anchor_boxes(
    spec: AnchorSpec, height: int, width: int, indices: np.ndarray | None = None
) -> np.ndarray:
    """An image's anchors as float32 [A, 4], or only those at `indices`."""
    strides = FIRST_STRIDE << np.arange(len(spec.sizes))
    columns = -(-width // strides)
    cells = -(-height // strides) * columns
    ends = cells.cumsum()
    if indices is None:
        indices = np.arange(ends[-1])
    level = ends.searchsorted(indices, side="right")
    row, column = np.divmod(indices - (ends - cells)[level], columns[level])
    middle = (np.stack([column, row], axis=-1) + 0.5) * strides[level, None]
    return from_centres(middle, np.outer(spec.sizes, spec.shape)[level]).astype(np.float32)
