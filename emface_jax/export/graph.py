"""An ONNX graph under construction, and the values that fold before they become nodes."""

import dataclasses
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from emface_jax.storage.weights import half_if_it_fits


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value in the graph. Its channels, which JAX has last, are its second axis."""

    name: str


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A tensor times a number for each channel, which a convolution can take into its kernel."""

    source: Tensor
    factor: np.ndarray  # broadcasts against the source, in ONNX's order of axes


@dataclasses.dataclass(frozen=True)
class Convolution:
    """A convolution that can still take in what follows it."""

    source: Tensor
    kernel: np.ndarray  # HWIO
    bias: np.ndarray
    attributes: dict[str, Any]
    relu: bool = False

    def times(self, factor: np.ndarray) -> Convolution:
        return dataclasses.replace(self, kernel=self.kernel * factor, bias=self.bias * factor)

    def plus(self, term: np.ndarray) -> Convolution:
        return dataclasses.replace(self, bias=self.bias + term)

    def plus_source(self) -> Convolution:
        """With a shortcut from its own input, as ones at the kernel's centre."""
        kernel = self.kernel.copy()
        kernel[kernel.shape[0] // 2, kernel.shape[1] // 2] += np.eye(len(self.bias))
        return dataclasses.replace(self, kernel=kernel)


Value = np.ndarray | Tensor | Scaled | Convolution


class Graph:
    def __init__(self, half: bool = False, prefix: str = "") -> None:
        """`half` stores kernels as float16. `prefix` keeps names apart from another graph's."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._half, self._prefix = half, prefix

    def node(self, kind: str, *inputs: Value | None, name: str = "", **attributes: Any) -> Tensor:
        """Add an operator. `None` leaves an optional input out."""
        return self.nodes_of(1, kind, *inputs, name=name, **attributes)[0]

    def nodes_of(
        self, count: int, kind: str, *inputs: Value | None, name: str = "", **attributes: Any
    ) -> list[Tensor]:
        """Add an operator that has several outputs."""
        names = ["" if value is None else self.tensor(value).name for value in inputs]
        name = name or f"{self._prefix}{kind}{len(self.nodes)}"
        outputs = [name, *(f"{name}_{index}" for index in range(1, count))]
        self.nodes.append(helper.make_node(kind, names, outputs, name, **attributes))
        return list(map(Tensor, outputs))

    def tensor(self, value: Value) -> Tensor:
        """End a value's folding, and put it in the graph."""
        if isinstance(value, Tensor):
            return value
        if isinstance(value, Scaled):
            return self.node("Mul", value.source, value.factor)
        if isinstance(value, Convolution):
            kernel: Value = value.kernel.transpose(3, 2, 0, 1)
            if self._half:
                kernel = self.node(
                    "Cast", half_if_it_fits(np.asarray(kernel)), to=onnx.TensorProto.FLOAT
                )
            bias = value.bias if value.bias.any() else None
            inputs = [value.source, kernel] + ([] if bias is None else [bias])
            result = self.node("Conv", *inputs, **value.attributes)
            return self.node("Relu", result) if value.relu else result
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return Tensor(name)
