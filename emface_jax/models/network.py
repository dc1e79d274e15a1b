"""The one network: backbone, neck, context modules and heads."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from emface_jax.models.backbones import ResNet, Vgg
from emface_jax.models.context import Cascade, Rfp
from emface_jax.models.layers import Mode, Variables, convolve, flatten_cells, kernel_init
from emface_jax.models.necks import Fpn, SepFpn
from emface_jax.spec import ALL_BRANCHES, HeadSpec, ModelSpec, NetworkSpec

_MAX_OUT_BACKGROUNDS = 3


class Head(nn.Module):
    """A level's box and class convolutions, run as one. Gives [N, cells, 4 + 2]."""

    spec: HeadSpec
    backgrounds: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        window = (self.spec.kernel, self.spec.kernel, x.shape[-1])
        odds = [0.0] * self.backgrounds + [math.log(self.spec.prior / (1 - self.spec.prior))]
        kernels = [
            self.param("box_kernel", kernel_init, (*window, 4)),
            self.param("class_kernel", kernel_init, (*window, len(odds))),
        ]
        biases = [
            self.param("box_bias", nn.initializers.zeros, (4,)),
            self.param("class_bias", lambda _: jnp.array(odds)),
        ]
        y = convolve(x, jnp.concatenate(kernels, axis=-1)).astype(jnp.float32)
        y = flatten_cells(y + jnp.concatenate(biases))
        if self.backgrounds == 1:
            return y
        background = y[..., 4:5]
        for channel in range(5, 4 + self.backgrounds):
            background = jnp.maximum(background, y[..., channel : channel + 1])
        return jnp.concatenate([y[..., :4], background, y[..., 4 + self.backgrounds :]], axis=-1)


class Network(nn.Module):
    """Normalised images [N, H, W, 3] to float32 offsets [N, A, 4] and logits [N, A, 2]."""

    spec: NetworkSpec
    mode: Mode = Mode()
    branch: int = ALL_BRANCHES

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        spec, mode = self.spec, self.mode
        backbone = Vgg if spec.backbone.kind == "vgg" else ResNet
        neck = SepFpn if spec.neck.kind == "sepfpn" else Fpn
        features = backbone(mode, spec.backbone, name="backbone")(images.astype(mode.dtype))
        shared = Head(spec.head, 1, name="head") if spec.head.shared else None
        outputs = []
        for level, x in enumerate(neck(mode, spec.neck, name="neck")(features)):
            if spec.context.kind == "rfp":
                x = Rfp(mode, spec.context, self.branch, name=f"context{level}")(x)
            elif spec.context.kind == "cascade":
                x = Cascade(mode, name=f"context{level}")(x)
            backgrounds = _MAX_OUT_BACKGROUNDS if spec.head.max_out and level == 0 else 1
            outputs.append((shared or Head(spec.head, backgrounds, name=f"head{level}"))(x))
        cells = jnp.concatenate(outputs, axis=1)
        return cells[..., :4], cells[..., 4:]


def normalise(spec: NetworkSpec, pixels: jax.Array) -> jax.Array:
    """RGB in 0..255 to what the network takes."""
    mean, std = np.array(spec.mean, np.float32), np.array(spec.std, np.float32)
    return (pixels.astype(jnp.float32) - mean) / std


def predict(
    spec: ModelSpec, variables: Variables, pixels: jax.Array, mode: Mode = Mode()
) -> tuple[jax.Array, jax.Array]:
    """RGB bytes [N, H, W, 3] to offsets [N, A, 4] and face probabilities [N, A, 1]."""
    network = Network(spec.model, mode, spec.detect.branch)
    outputs: Any = network.apply(variables, normalise(spec.model, pixels))
    offsets, logits = outputs
    return offsets, jax.nn.sigmoid(logits[..., 1:] - logits[..., :1])


def init_variables(spec: NetworkSpec, seed: int) -> Variables:
    """Fresh parameters and statistics, as NumPy arrays."""
    key = jax.random.key(seed, impl="rbg")  # compiles several times faster than the default
    variables = jax.jit(Network(spec).init)(key, jnp.zeros((1, 32, 32, 3)))
    return {"batch_stats": {}, **jax.device_get(variables)}


def variable_shapes(spec: NetworkSpec) -> Variables:
    """The shapes of `init_variables`, found without computing anything."""
    shapes = jax.eval_shape(Network(spec).init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    return {"batch_stats": {}, **shapes}
