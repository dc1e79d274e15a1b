"""Translating a jaxpr into ONNX operators that take any height and width.

Whatever depends only on the weights is computed on the spot. With `fold`, a convolution then takes
in the scaling before it, and the BatchNorm, bias and shortcut after it.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from emface_jax.errors import EmfaceError
from emface_jax.export.graph import Convolution, Graph, Scaled, Tensor, Value

_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_ELEMENTWISE = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min"}
_NHWC_HWIO = ((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _shape(variable: Any) -> tuple[int, ...]:
    return tuple(variable.aval.shape)


def _axis(eqn: JaxprEqn, axis: int) -> int:
    """JAX's axis of an equation's result, as ONNX numbers it."""
    return 1 if axis == len(_shape(eqn.outvars[0])) - 1 else axis + bool(axis)


def _require(condition: bool, eqn: JaxprEqn) -> None:
    if not condition:
        raise EmfaceError(f"cannot export to ONNX: no translation for this {eqn.primitive.name}")


class Translator:
    def __init__(self, graph: Graph, fold: bool) -> None:
        self._graph, self._node, self._fold = graph, graph.node, fold
        self._rules: dict[str, Callable[..., Value]] = {
            **dict.fromkeys(_ELEMENTWISE, self._elementwise),
            "conv_general_dilated": self._convolution,
            "reduce_window_max": self._max_pool,
            "convert_element_type": self._convert,
            "concatenate": self._concatenate,
            "slice": self._slice,
            "tanh": lambda _, x: self._node("Tanh", x),
            "logistic": lambda _, x: self._node("Sigmoid", x),
        }
        self._named_calls: dict[str, Callable[..., Value]] = {
            "relu": self._relu,
            "upsample_nearest": self._upsample_nearest,
            "upsample_bilinear": self._upsample_bilinear,
            "spread_quarters": self._spread_quarters,
            "flatten_cells": self._flatten_cells,
        }

    def run(self, closed: ClosedJaxpr, *inputs: Value) -> list[Value]:
        jaxpr = closed.jaxpr
        given = [*map(np.asarray, closed.consts), *inputs]
        values: dict[Any, Value] = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))
        readers = [*jaxpr.outvars, *(v for eqn in jaxpr.eqns for v in eqn.invars)]
        uses = Counter(v for v in readers if not isinstance(v, Literal))

        def read(variable: Any) -> Value:
            if isinstance(variable, Literal):
                return np.asarray(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
            return values[variable]

        for eqn in jaxpr.eqns:
            results = self._equation(eqn, [read(v) for v in eqn.invars])
            for variable, value in zip(eqn.outvars, results, strict=True):
                settled = uses[variable] > 1 or not self._fold
                pending = isinstance(value, Scaled | Convolution)
                values[variable] = self._graph.tensor(value) if pending and settled else value
        return [read(variable) for variable in jaxpr.outvars]

    def _equation(self, eqn: JaxprEqn, inputs: Sequence[Value]) -> list[Value]:
        kind = eqn.primitive.name
        constant = all(isinstance(value, np.ndarray) for value in inputs)
        if kind in _CALLS:
            if not constant and (rule := self._named_calls.get(eqn.params.get("name", ""))):
                return [rule(eqn, *inputs)]
            return self.run(eqn.params[_CALLS[kind]], *inputs)
        if constant:
            results = eqn.primitive.bind(*inputs, **eqn.params)
            return list(map(np.asarray, results if eqn.primitive.multiple_results else [results]))
        _require(kind in self._rules, eqn)
        return [self._rules[kind](eqn, *inputs)]

    def _elementwise(self, eqn: JaxprEqn, a: Value, b: Value) -> Value:
        kind = eqn.primitive.name
        if kind in ("add", "mul") and isinstance(a, np.ndarray):
            a, b = b, a
        if isinstance(b, np.ndarray) and kind not in ("max", "min"):
            _require(b.size in b.shape[-1:] or b.size == 1, eqn)  # else it is tied to one size
            term = {"sub": np.negative, "div": np.reciprocal}.get(kind, np.asarray)(b.ravel())
            scaling = kind in ("mul", "div")
            if not scaling and not term.any():
                return a
            if isinstance(a, Convolution) and (not a.relu or (scaling and (term >= 0).all())):
                return a.times(term) if scaling else a.plus(term)
            term = term.reshape(1, -1, *[1] * (len(_shape(eqn.outvars[0])) - 2))
            return Scaled(self._graph.tensor(a), term) if scaling else self._node("Add", a, term)
        _require(not any(isinstance(x, np.ndarray) and x.size > 1 for x in (a, b)), eqn)
        if (
            kind == "add"
            and isinstance(a, Convolution)
            and a.source is b
            and not a.relu
            and a.attributes["group"] == 1
        ):
            return a.plus_source()
        return self._node(_ELEMENTWISE[kind], a, b)

    def _relu(self, _: JaxprEqn, x: Value) -> Value:
        if isinstance(x, Convolution):
            return dataclasses.replace(x, relu=True)
        return self._node("Relu", x)

    def _convolution(self, eqn: JaxprEqn, x: Value, kernel: np.ndarray) -> Value:
        params = eqn.params
        plain = params["batch_group_count"] == 1
        plain &= tuple(params["dimension_numbers"]) == _NHWC_HWIO
        _require(
            plain and set(params["lhs_dilation"]) == {1} and isinstance(kernel, np.ndarray), eqn
        )
        groups = params["feature_group_count"]
        if isinstance(x, Scaled) and groups == 1:
            kernel = kernel * x.factor.reshape(-1, 1)
            x = x.source
        attributes = {
            "group": groups,
            "kernel_shape": list(kernel.shape[:2]),  # optional in ONNX, but not in OpenCV 4
            "strides": list(params["window_strides"]),
            "dilations": list(params["rhs_dilation"]),
            "pads": np.transpose(params["padding"]).ravel().tolist(),
        }
        bias = np.zeros(kernel.shape[3], np.float32)
        return Convolution(self._graph.tensor(x), kernel, bias, attributes)

    def _max_pool(self, eqn: JaxprEqn, x: Value) -> Value:
        params = eqn.params
        window, strides = params["window_dimensions"], params["window_strides"]
        others = *params["base_dilation"], *params["window_dilation"], *window[::3], *strides[::3]
        _require(set(others) == {1}, eqn)
        pads = np.transpose(params["padding"][1:3]).ravel().tolist()
        return self._node("MaxPool", x, kernel_shape=window[1:3], strides=strides[1:3], pads=pads)

    def _convert(self, eqn: JaxprEqn, x: Value) -> Value:
        _require(eqn.params["new_dtype"] == np.float32, eqn)
        if eqn.invars[0].aval.dtype == np.float32:  # type: ignore[attr-defined]
            return x
        return self._node("Cast", x, to=onnx.TensorProto.FLOAT)

    def _concatenate(self, eqn: JaxprEqn, *parts: Value) -> Value:
        _require(not any(isinstance(part, np.ndarray) for part in parts), eqn)
        return self._node("Concat", *parts, axis=_axis(eqn, eqn.params["dimension"]))

    def _slice(self, eqn: JaxprEqn, x: Value) -> Value:
        before, after = _shape(eqn.invars[0]), _shape(eqn.outvars[0])
        _require(before[:-1] == after[:-1] and set(eqn.params["strides"] or [1]) == {1}, eqn)
        start, stop = eqn.params["start_indices"][-1], eqn.params["limit_indices"][-1]
        return self._node("Slice", x, _ints(start), _ints(stop), _ints(1))

    def _upsample_nearest(self, _: JaxprEqn, x: Value, like: Value) -> Value:
        # Stretched to 2n - 1 cells, cell i comes from floor(i * n / (2n - 1)), which is i // 2.
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self._node(
            "Resize", x, None, None, self._node("Shape", like), mode="nearest", **options
        )

    def _upsample_bilinear(self, _: JaxprEqn, x: Value, like: Value) -> Value:
        return self._node("Resize", x, None, None, self._node("Shape", like), mode="linear")

    def _spread_quarters(self, _: JaxprEqn, x: Value, like: Value) -> Value:
        size = self._node("Slice", self._node("Shape", like), _ints(2), _ints(4))
        spread = self._node("DepthToSpace", x, blocksize=2)
        return self._node("Slice", spread, _ints(0, 0), size, _ints(2, 3))

    def _flatten_cells(self, eqn: JaxprEqn, x: Value) -> Value:
        return self._node("Reshape", x, _ints(0, _shape(eqn.outvars[0])[-1], -1))

    def image_input(self, name: str) -> Tensor:
        return self._node("Transpose", Tensor(name), perm=(0, 3, 1, 2))
