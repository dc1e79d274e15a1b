"""The layers that every part of the network is built from."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

Variables = dict[str, Any]  # {"params": ..., "batch_stats": ...}, as nested dicts of arrays

kernel_init = nn.initializers.xavier_uniform()


def is_under(path: tuple[str, ...], prefixes: tuple[str, ...]) -> bool:
    """Whether a layer lies in one of the parts named like `backbone/stem`."""
    return any(f"{'/'.join(path)}/".startswith(f"{prefix}/") for prefix in prefixes)


@dataclass(frozen=True)
class Mode:
    """How a network runs. None of this changes its parameters."""

    batch_statistics: bool = False
    frozen: tuple[str, ...] = ()  # parts that use their stored statistics all the same
    axis_name: str | None = None  # BatchNorm is synchronised over this device axis
    dtype: Any = jnp.float32


def compute_dtype(precision: str) -> Any:
    """The dtype for a precision setting. `auto` is bfloat16 on devices with hardware for it."""
    if precision == "auto":
        device = jax.local_devices()[0]
        gains = device.platform == "tpu" or (
            device.platform == "gpu" and _has_bfloat16(str(device.compute_capability))
        )
        precision = "bfloat16" if gains else "float32"
    return jnp.dtype(precision)


def _has_bfloat16(capability: str) -> bool:
    return capability.startswith("gfx") or float(capability) >= 8


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1, rate: int = 1) -> jax.Array:
    """A convolution with PyTorch's symmetric padding, which `SAME` is not at stride 2."""
    padding = rate * (kernel.shape[0] // 2)
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        [(padding, padding)] * 2,
        rhs_dilation=(rate, rate),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        # Left alone, accelerators round float32 inputs to fewer bits.
        precision=lax.Precision.HIGHEST if x.dtype == jnp.float32 else None,
    )


def batch_norm(parent: nn.Module, mode: Mode, name: str) -> nn.Module:
    """A BatchNorm inside `parent`."""
    learning = mode.batch_statistics and not is_under((*parent.path, name), mode.frozen)
    return nn.BatchNorm(
        use_running_average=not learning,
        momentum=0.9,
        epsilon=1e-5,
        axis_name=mode.axis_name,
        dtype=mode.dtype,
        name=name,
    )


class Conv(nn.Module):
    """A convolution, then BatchNorm or else a bias, then ReLU if asked."""

    mode: Mode
    width: int
    size: int = 3
    stride: int = 1
    norm: bool = True
    relu: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", kernel_init, (self.size, self.size, x.shape[-1], self.width))
        x = convolve(x, kernel, self.stride)
        if self.norm:
            x = batch_norm(self, self.mode, "norm")(x)
        else:
            x = x + self.param("bias", nn.initializers.zeros, (self.width,)).astype(x.dtype)
        return nn.relu(x) if self.relu else x


# The next four depend on the image's size. Each is a named call, which the ONNX export replaces
# whole by operators that take any size.


@jax.jit
def upsample_nearest(x: jax.Array, like: jax.Array) -> jax.Array:
    """Repeat each cell twice, and crop to the shape of `like`."""
    return x.repeat(2, axis=1).repeat(2, axis=2)[:, : like.shape[1], : like.shape[2]]


@jax.jit
def upsample_bilinear(x: jax.Array, like: jax.Array) -> jax.Array:
    """Resize to the shape of `like`, with half-pixel centres."""
    return jax.image.resize(x, like.shape, "bilinear")


@jax.jit
def spread_quarters(x: jax.Array, like: jax.Array) -> jax.Array:
    """[N, H, W, 4 * C] to [N, 2 * H, 2 * W, C], cropped to the height and width of `like`."""
    count, height, width, _ = x.shape
    x = x.reshape(count, height, width, 2, 2, -1).swapaxes(2, 3)
    return x.reshape(count, 2 * height, 2 * width, -1)[:, : like.shape[1], : like.shape[2]]


@jax.jit
def flatten_cells(x: jax.Array) -> jax.Array:
    """[N, H, W, C] to [N, H * W, C]."""
    return x.reshape(x.shape[0], -1, x.shape[3])


UPSAMPLE = {"nearest": upsample_nearest, "bilinear": upsample_bilinear}
