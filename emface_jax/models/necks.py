"""Necks, which carry the backbone's coarse features down to its fine levels."""

import flax.linen as nn
import jax

from emface_jax.anchors import FIRST_STRIDE
from emface_jax.models.layers import UPSAMPLE, Conv, Mode
from emface_jax.spec import NeckSpec

_FUSION_EPSILON = 1e-4


class Fpn(nn.Module):
    """EMface's feature pyramid, with extra levels made by strided convolutions."""

    mode: Mode
    spec: NeckSpec

    @nn.compact
    def __call__(self, features: list[jax.Array]) -> list[jax.Array]:
        mode, width, norm = self.mode, self.spec.width, self.spec.norm
        first = 0 if self.spec.finest_stride == FIRST_STRIDE else 1
        levels: list[jax.Array] = []
        for index, feature in reversed(list(enumerate(features))[first:]):
            x = Conv(mode, width, 1, norm=norm, relu=False, name=f"lateral{index}")(feature)
            if levels:
                x = x + UPSAMPLE[self.spec.upsample](levels[0], x)
                x = Conv(mode, width, norm=norm, relu=norm, name=f"smooth{index}")(x)
            levels.insert(0, x)
        x = features[-1] if self.spec.p6_from == "c5" else levels[-1]
        for index in range(self.spec.extra_levels):
            x = Conv(mode, width, stride=2, name=f"extra{index}")(x)
            levels.append(x)
        return levels


class SepFpn(nn.Module):
    """EResFD's pyramid: weighted fusion, with the top-down path cut at one level."""

    mode: Mode
    spec: NeckSpec

    @nn.compact
    def __call__(self, features: list[jax.Array]) -> list[jax.Array]:
        top = len(features) - 1
        table = nn.relu(self.param("fusion", nn.initializers.constant(0.5), (2, 2 * top - 1)))
        for _ in range(2):  # the authors normalise the table, and then each pair again
            table = table / (table.sum(axis=0) + _FUSION_EPSILON)
        table = table.astype(self.mode.dtype)

        levels = [features[top]]
        x = features[top]
        for index in reversed(range(top)):
            above = features[index + 1] if index + 1 == self.spec.cut else x
            lateral = Conv(self.mode, self.spec.width, 1, name=f"lateral{index}")(features[index])
            lateral, above = table[0, index] * lateral, table[1, index] * above
            x = lateral + UPSAMPLE[self.spec.upsample](above, lateral)
            if index:
                smooth = Conv(self.mode, self.spec.width, name=f"smooth{index}")(x)
                column = top - 1 + index
                levels.insert(0, table[0, column] * smooth + table[1, column] * features[index])
        return [x, *levels]
