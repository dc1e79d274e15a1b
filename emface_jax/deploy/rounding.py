"""Rounding a convolution's kernel to whole numbers so that its outputs change least.

A convolution's inputs are correlated, so one weight's rounding error can be taken up by the weights
that are rounded after it. The method is that of GPTQ (Frantar et al., 2023).
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_PATCHES_FROM_A_MAP = 256
_DAMPING = 0.01  # of an input's mean square; it keeps the rounding from fitting the samples' noise


def patch_products(
    values: np.ndarray, window: Sequence[int], dilations: Sequence[int]
) -> np.ndarray:
    """The sums of products of a kernel's inputs, over some places in a map [channels, H, W]."""
    reach = [(side - 1) * rate + 1 for side, rate in zip(window, dilations, strict=True)]
    padded = np.pad(values, [(0, 0), *((side // 2, side // 2) for side in reach)])
    patches = sliding_window_view(padded, reach, (1, 2))[..., :: dilations[0], :: dilations[1]]  # type: ignore[call-overload]
    places = np.random.default_rng(0).integers(0, values.shape[1:], (_PATCHES_FROM_A_MAP, 2))
    inputs = np.moveaxis(patches[:, places[:, 0], places[:, 1]], 1, 0).reshape(len(places), -1)
    return inputs.T @ inputs


def rounded_rows(rows: np.ndarray, products: np.ndarray, limit: int) -> np.ndarray:
    """Whole numbers within `limit` for weights [outputs, inputs], given the inputs' products."""
    damping = _DAMPING * np.diag(products).mean() + 1e-6
    # With this triangle, the outputs' squared error is that of `errors @ triangle`. Its column j
    # holds only the errors from j on, so going backwards, each weight can cancel its column.
    triangle = np.linalg.cholesky(products + damping * np.eye(len(products)))
    errors, whole = np.zeros(rows.shape), np.empty(rows.shape, np.int8)
    for j in reversed(range(rows.shape[1])):
        wanted = rows[:, j] - errors[:, j + 1 :] @ triangle[j + 1 :, j] / triangle[j, j]
        whole[:, j] = wanted.round().clip(-limit, limit)
        errors[:, j] = whole[:, j] - rows[:, j]
    return whole
