"""Heads, which turn a level's features into values for each of its anchors.

Given `finer`, a map at half the stride, a head answers for the four anchors inside each cell.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from emface_jax.faces import LANDMARKS
from emface_jax.models.layers import (
    Conv,
    Mode,
    convolve,
    flatten_cells,
    kernel_init,
    spread_quarters,
)
from emface_jax.spec import HeadSpec

MAX_OUT_BACKGROUNDS = 3
_LANDMARK_WIDTH = 64


def _by_anchor(x: jax.Array, finer: jax.Array | None) -> jax.Array:
    return flatten_cells(x if finer is None else spread_quarters(x, finer))


class Head(nn.Module):
    """A level's box and class convolutions, run as one. Gives [N, anchors, 4 + 2]."""

    spec: HeadSpec
    backgrounds: int

    @nn.compact
    def __call__(self, x: jax.Array, finer: jax.Array | None = None) -> jax.Array:
        window = (self.spec.kernel, self.spec.kernel, x.shape[-1])
        odds = [0.0] * self.backgrounds + [math.log(self.spec.prior / (1 - self.spec.prior))]
        anchors = 1 if finer is None else 4
        kernels = [
            self.param("box_kernel", kernel_init, (*window, anchors * 4)),
            self.param("class_kernel", kernel_init, (*window, anchors * len(odds))),
        ]
        biases = [
            self.param("box_bias", nn.initializers.zeros, (anchors * 4,)),
            self.param("class_bias", lambda _: jnp.array(odds * anchors)),
        ]

        def anchor_by_anchor(parts: list[jax.Array]) -> jax.Array:
            shape = parts[0].shape[:-1]
            split = [part.reshape(*shape, anchors, -1) for part in parts]
            return jnp.concatenate(split, axis=-1).reshape(*shape, -1)

        y = convolve(x, anchor_by_anchor(kernels)).astype(jnp.float32)
        y = _by_anchor(y + anchor_by_anchor(biases), finer)
        if self.backgrounds == 1:
            return y
        background = y[..., 4:5]
        for channel in range(5, 4 + self.backgrounds):
            background = jnp.maximum(background, y[..., channel : channel + 1])
        return jnp.concatenate([y[..., :4], background, y[..., 4 + self.backgrounds :]], axis=-1)


class LandmarkHead(nn.Module):
    """Gives [N, anchors, 10], by two 3x3 convolutions if `deep`, and otherwise by one 1x1."""

    mode: Mode
    deep: bool

    @nn.compact
    def __call__(self, x: jax.Array, finer: jax.Array | None = None) -> jax.Array:
        if self.deep:
            x = Conv(self.mode, _LANDMARK_WIDTH, norm=False, name="hidden")(x)
        width = 2 * LANDMARKS * (1 if finer is None else 4)
        last = Conv(self.mode, width, 3 if self.deep else 1, norm=False, relu=False, name="head")
        return _by_anchor(last(x).astype(jnp.float32), finer)
