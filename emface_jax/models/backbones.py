"""Backbones. Each gives feature maps at strides 4, 8, 16 and so on."""

import flax.linen as nn
import jax

from emface_jax.models.layers import Conv, Mode
from emface_jax.spec import BackboneSpec

_BOTTLENECK_RATIO = 4


class Block(nn.Module):
    """A residual block. EResNet's is the basic one with no ReLU after the sum."""

    mode: Mode
    kind: str
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mode, width, stride = self.mode, self.width, self.stride
        if self.kind == "bottleneck":
            y = Conv(mode, width // _BOTTLENECK_RATIO, 1, name="conv1")(x)
            y = Conv(mode, width // _BOTTLENECK_RATIO, 3, stride, name="conv2")(y)
            y = Conv(mode, width, 1, relu=False, name="conv3")(y)
        else:
            y = Conv(mode, width, 3, stride, name="conv1")(x)
            y = Conv(mode, width, 3, relu=False, name="conv2")(y)
        if stride != 1 or x.shape[-1] != width:
            x = Conv(mode, width, 1, stride, relu=False, name="shortcut")(x)
        return y + x if self.kind == "eresnet" else nn.relu(y + x)


class Stem(nn.Module):
    """From pixels to stride 4, in ResNet's way, EResNet's, or directly by one convolution."""

    mode: Mode
    kind: str
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.kind == "direct":
            return Conv(self.mode, self.width, 7, 4, name="conv1")(x)
        if self.kind == "resnet":
            x = Conv(self.mode, self.width, 7, 2, name="conv1")(x)
            return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        x = Conv(self.mode, self.width // 2, 5, 4, relu=False, name="conv1")(x)
        x = Conv(self.mode, self.width // 2, name="conv2")(x)
        return Conv(self.mode, self.width, name="conv3")(x)


class Stage(nn.Module):
    """Blocks of one width, of which the first takes the stride."""

    mode: Mode
    kind: str
    depth: int
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for index in range(self.depth):
            stride = 1 if index else self.stride
            x = Block(self.mode, self.kind, self.width, stride, name=f"block{index}")(x)
        return x


class ResNet(nn.Module):
    """ResNet-18, ResNet-50 and EResNet. Each stage gives a level."""

    mode: Mode
    spec: BackboneSpec

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        spec = self.spec
        x = Stem(self.mode, spec.stem, spec.stem_width, name="stem")(x)
        levels = []
        for index, (depth, width) in enumerate(zip(spec.depths, spec.widths, strict=True)):
            stride = 2 if index else 1
            x = Stage(self.mode, spec.kind, depth, width, stride, name=f"stage{index + 1}")(x)
            levels.append(x)
        return levels


class Vgg(nn.Module):
    """VGG. The levels are the ends of the stages from the third on, and the last pooling."""

    mode: Mode
    spec: BackboneSpec

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        ends = []
        for stage, (depth, width) in enumerate(
            zip(self.spec.depths, self.spec.widths, strict=True), 1
        ):
            for index in range(1, depth + 1):
                x = Conv(self.mode, width, norm=False, name=f"conv{stage}_{index}")(x)
            ends.append(x)
            x = nn.max_pool(x, (2, 2), (2, 2), ((0, 1), (0, 1)))  # rounds odd sizes up
        return [*ends[2:], x]
