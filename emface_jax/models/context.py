"""Context modules, which widen one level's receptive field."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from emface_jax.models.layers import Conv, Mode, batch_norm, convolve, kernel_init
from emface_jax.spec import ALL_BRANCHES, ContextSpec


class Rfp(nn.Module):
    """EMface's receptive field pyramid: one kernel applied at several dilation rates.

    `branch` is the rate to run alone, or `ALL_BRANCHES`.
    """

    mode: Mode
    spec: ContextSpec
    branch: int = ALL_BRANCHES

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        spec, width = self.spec, x.shape[-1]
        rates = spec.rates if self.branch == ALL_BRANCHES else (self.branch,)
        names = ["kernel" if spec.shared_kernel else f"kernel{rate}" for rate in rates]
        kernels = {
            name: self.param(name, kernel_init, (3, 3, width, width))
            for name in dict.fromkeys(names)
        }
        branches = []
        for rate, name in zip(rates, names, strict=True):
            y = convolve(x, kernels[name], rate=rate)
            if spec.form == "released":
                branches.append(nn.relu(batch_norm(self, self.mode, f"norm{rate}")(y) + x))
            else:
                branches.append(y + x)
        if spec.merge == "concat":
            merge = Conv(self.mode, width, 1, norm=False, relu=False, name="merge")
            return merge(jnp.concatenate(branches, axis=-1))
        total = sum(branches[1:], branches[0])
        return total / len(rates) if spec.merge == "mean" and len(rates) > 1 else total


class Cascade(nn.Module):
    """EResFD's cascade context module: three ever deeper taps, side by side."""

    mode: Mode

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        taps = [Conv(self.mode, width // 2, name="a")(x)]
        for name in "bc":
            y = Conv(self.mode, width // 4, name=f"{name}1")(taps[-1])
            taps.append(Conv(self.mode, width // 4, name=f"{name}2")(y))
        return jnp.concatenate(taps, axis=-1)
