"""A network's parameters and multiply-adds, counted from its variables and its jaxpr."""

import math
import re
from collections import Counter
from typing import NamedTuple

import jax
import numpy as np

from emface_jax.models.network import predict, variable_shapes
from emface_jax.spec import ALL_BRANCHES, ModelSpec
from emface_jax.trees import leaves

_PARTS = {
    "backbone/stem/conv1": "first convolution",
    "backbone/conv1_1": "first convolution",
    "backbone": "rest of backbone",
    "neck": "neck",
    r"context\d+$": "RFP kernels",
    "context": "rest of context",
    "head|landmarks": "heads",
}


class Cost(NamedTuple):
    """By layer, such as `backbone/stem/conv1`."""

    parameters: Counter[str]
    multiply_adds: Counter[str]  # of convolutions, for one image

    def by_part(self) -> Cost:
        parts = Cost(Counter(), Counter())
        for layers, totals in zip(self, parts, strict=True):
            for layer, count in layers.items():
                totals[next(v for k, v in _PARTS.items() if re.match(k, layer))] += count
        return parts


def count_cost(spec: ModelSpec, height: int, width: int) -> Cost:
    """All of the parameters, and the work of the branches that `spec.detect` runs."""
    shapes, cost = variable_shapes(spec.model), Cost(Counter(), Counter())
    for name, leaf in leaves(shapes["params"], "/"):
        cost.parameters[name.rpartition("/")[0]] += leaf.size
    pixels = jax.ShapeDtypeStruct((1, height, width, 3), np.uint8)
    for eqn in jax.make_jaxpr(lambda v, x: predict(spec, v, x))(shapes, pixels).eqns:
        if eqn.primitive.name == "conv_general_dilated":
            layer = str(eqn.source_info.name_stack).partition("/")[2]  # Flax names the scopes
            kernel, result = (v.aval.shape for v in (eqn.invars[1], eqn.outvars[0]))  # type: ignore[attr-defined]
            cost.multiply_adds[layer] += math.prod(kernel) * math.prod(result[:3])
    return cost


def cost_table(spec: ModelSpec, height: int, width: int, *, layers: bool = False) -> str:
    """The counts, exact and in the EMface paper's units."""
    cost = count_cost(spec, height, width)
    parameters, work = cost if layers else cost.by_part()
    rows = [(name, parameters[name], work[name]) for name in {**work, **parameters}]
    rows.append(("total", parameters.total(), work.total()))
    branch = spec.detect.branch
    note = "" if branch == ALL_BRANCHES else f", on the dilation-{branch} branch"
    wide = max(len(name) for name, _, _ in rows)
    lines = [
        f"At {height}x{width}{note}",
        f"{'':{wide}} {'parameters':>12} {'/ 2^20':>8} {'multiply-adds':>17} {'/ 2^30':>8}",
        *(f"{n:{wide}} {p:12,} {p / 2**20:8.3f} {m:17,} {m / 2**30:8.2f}" for n, p, m in rows),
    ]
    return "\n".join(lines)
