"""The one network: backbone, neck, context modules and heads."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from emface_jax.anchors import FIRST_STRIDE
from emface_jax.errors import EmfaceError
from emface_jax.models.backbones import ResNet, Vgg
from emface_jax.models.context import Cascade, Rfp
from emface_jax.models.heads import MAX_OUT_BACKGROUNDS, Head, LandmarkHead
from emface_jax.models.layers import Mode, Variables
from emface_jax.models.necks import Fpn, SepFpn
from emface_jax.parts import is_own, own_part
from emface_jax.spec import ALL_BRANCHES, ModelSpec, NetworkSpec
from emface_jax.trees import leaves

_FIRST_DEEP_LANDMARK_LEVEL = 2  # finer levels have many cells, and faces with little to see


class Outputs(NamedTuple):
    """What the network gives for each of A anchors, in float32."""

    offsets: jax.Array  # [N, A, 4]
    logits: jax.Array  # [N, A, 2]: background and face
    landmarks: jax.Array | None  # [N, A, 10], as offsets
    features: list[jax.Array]  # the backbone's, for a student to learn from

    @property
    def margin(self) -> jax.Array:
        """The log-odds of a face, [N, A]."""
        return self.logits[..., 1] - self.logits[..., 0]

    @property
    def scores(self) -> jax.Array:
        """The probability of a face, [N, A, 1]."""
        return jax.nn.sigmoid(self.logits[..., 1:] - self.logits[..., :1])


class Network(nn.Module):
    """Takes normalised images [N, H, W, 3]."""

    spec: NetworkSpec
    mode: Mode = Mode()
    branch: int = ALL_BRANCHES

    @nn.compact
    def __call__(self, images: jax.Array) -> Outputs:
        spec, mode = self.spec, self.mode
        backbone = _part(spec.backbone.kind, Vgg if spec.backbone.kind == "vgg" else ResNet)
        neck = _part(spec.neck.kind, SepFpn if spec.neck.kind == "sepfpn" else Fpn)
        features = backbone(mode, spec.backbone, name="backbone")(images.astype(mode.dtype))
        first = 0 if spec.neck.finest_stride == FIRST_STRIDE else 1
        levels = [
            (self._context(x, level), None)
            for level, x in enumerate(neck(mode, spec.neck, name="neck")(features), first)
        ]
        if first:  # each cell at stride 8 also answers for the four anchors at stride 4 inside it
            levels = [(levels[0][0], features[0]), *levels]  # type: ignore[list-item]
        cells = jnp.concatenate(self._boxes_and_classes(levels), axis=1)
        points = jnp.concatenate(self._landmarks(levels), axis=1) if spec.head.landmarks else None
        return Outputs(cells[..., :4], cells[..., 4:], points, features)

    @nn.nowrap
    def _context(self, x: jax.Array, level: int) -> jax.Array:
        spec, name = self.spec.context, f"context{level}"
        if is_own(spec.kind):
            return own_part(spec.kind)(self.mode, spec, name=name)(x)
        if spec.kind == "rfp":
            return Rfp(self.mode, spec, self.branch, name=name)(x)
        return Cascade(self.mode, name=name)(x) if spec.kind == "cascade" else x

    @nn.nowrap
    def _boxes_and_classes(self, levels: list[Any]) -> list[jax.Array]:
        spec, outputs = self.spec.head, []
        shared = Head(spec, 1, name="head") if spec.shared else None
        for level, (x, finer) in enumerate(levels):
            backgrounds = MAX_OUT_BACKGROUNDS if spec.max_out and level == 0 else 1
            head = (
                shared if shared and finer is None else Head(spec, backgrounds, name=f"head{level}")
            )
            outputs.append(head(x, finer))
        return outputs

    @nn.nowrap
    def _landmarks(self, levels: list[Any]) -> list[jax.Array]:
        deep = LandmarkHead(self.mode, True, name="landmarks")
        return [
            deep(x, finer)
            if level >= _FIRST_DEEP_LANDMARK_LEVEL
            else LandmarkHead(self.mode, False, name=f"landmarks{level}")(x, finer)
            for level, (x, finer) in enumerate(levels)
        ]


def _part(kind: str, built_in: Any) -> Any:
    return own_part(kind) if is_own(kind) else built_in


def normalise(spec: NetworkSpec, pixels: jax.Array) -> jax.Array:
    """RGB in 0..255 to what the network takes."""
    mean, std = np.array(spec.mean, np.float32), np.array(spec.std, np.float32)
    return (pixels.astype(jnp.float32) - mean) / std


def run_network(
    spec: ModelSpec, variables: Variables, pixels: jax.Array, mode: Mode = Mode()
) -> Outputs:
    """A model's outputs for RGB bytes [N, H, W, 3], on its inference branch."""
    network = Network(spec.model, mode, spec.detect.branch)
    outputs: Any = network.apply(variables, normalise(spec.model, pixels))
    return outputs


def predict(
    spec: ModelSpec, variables: Variables, pixels: jax.Array, mode: Mode = Mode()
) -> tuple[jax.Array, ...]:
    """Offsets [N, A, 4], face probabilities [N, A, 1] and, if the model has them, landmarks."""
    outputs = run_network(spec, variables, pixels, mode)
    always = outputs.offsets, outputs.scores
    return always if outputs.landmarks is None else (*always, outputs.landmarks)


def init_variables(spec: NetworkSpec, seed: int) -> Variables:
    """Fresh parameters and statistics, as NumPy arrays."""
    key = jax.random.key(seed, impl="rbg")  # compiles several times faster than the default
    variables = jax.jit(Network(spec).init)(key, jnp.zeros((1, 32, 32, 3)))
    return {"batch_stats": {}, **jax.device_get(variables)}


def variable_shapes(spec: NetworkSpec) -> Variables:
    """The shapes of `init_variables`, found without computing anything."""
    shapes = jax.eval_shape(Network(spec).init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    return {"batch_stats": {}, **shapes}


def require_fit(spec: NetworkSpec, variables: Variables) -> None:
    """Refuse variables with a missing or misshapen tensor."""
    given = dict(leaves(variables, "/"))
    for name, wanted in leaves(variable_shapes(spec), "/"):
        if name not in given:
            raise EmfaceError(f"the model is damaged: it has no {name}")
        if given[name].shape != wanted.shape:
            raise EmfaceError(
                f"the model is damaged: {name} has the shape {given[name].shape}, "
                f"not {wanted.shape}"
            )
