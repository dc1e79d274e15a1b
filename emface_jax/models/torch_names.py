"""Tables from our variables' names to PyTorch's, and loading through them."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.models.layers import Variables
from emface_jax.models.network import variable_shapes
from emface_jax.spec import NetworkSpec
from emface_jax.trees import leaves, nest

# A row: a pattern for the start of our name, and what replaces it. A function gets the numbers in
# the pattern's groups. The first row that fits is used.
Table = Sequence[tuple[str, str | Callable[..., str]]]

_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_HEADS: Table = [(r"head(\d)/box_", r"loc.\1."), (r"head(\d)/class_", r"conf.\1.")]


def _sequential(ours: str, theirs: str) -> Table:
    """A convolution and its BatchNorm, as items 0 and 1 of a `Sequential`."""
    return [(f"{ours}/norm/", f"{theirs}.1."), (f"{ours}/", f"{theirs}.0.")]


def _pair(ours: str, theirs: str) -> Table:
    """Two convolutions with BatchNorm and a ReLU between them, in one `Sequential`."""
    second = [(f"{ours}2/norm/", f"{theirs}.4."), (f"{ours}2/", f"{theirs}.3.")]
    return [*_sequential(f"{ours}1", theirs), *second]


def _stages(name: str) -> Table:
    block = r"backbone/stage(\d)/block(\d+)"
    return [
        *_sequential(f"{block}/shortcut", rf"{name}\1.\2.downsample"),
        (rf"{block}/conv(\d)/norm/", rf"{name}\1.\2.bn\3."),
        (rf"{block}/conv(\d)/", rf"{name}\1.\2.conv\3."),
    ]


def _eresnet_stage(stage: int) -> Table:
    ours, theirs = rf"backbone/stage{stage}/block(\d)", rf"base.m0.b2_{stage - 1}.\1"
    return [
        *_pair(f"{ours}/conv", f"{theirs}.res_layer"),
        *_sequential(f"{ours}/shortcut", f"{theirs}.shortcut_layer"),
    ]


def imagenet_table(spec: NetworkSpec) -> Table:
    """timm's and torchvision's names for the backbone."""
    if spec.backbone.kind != "vgg":
        stem = [("backbone/stem/conv1/norm/", "bn1."), ("backbone/stem/conv1/", "conv1.")]
        return [*stem, *_stages("layer")]

    def position(stage: int, index: int) -> str:
        # Each convolution is followed by a ReLU, and each stage by a pooling.
        return f"features.{2 * (sum(spec.backbone.depths[: stage - 1]) + index - 1) + stage - 1}."

    return [(r"backbone/conv(\d)_(\d)/", position)]


def authors_table(spec: NetworkSpec) -> Table:
    """The names in the EMface or the EResFD authors' checkpoints."""
    if spec.backbone.kind == "eresnet":
        stages = range(2, len(spec.backbone.depths) + 1)
        return [
            *_sequential(r"backbone/stem/conv(\d)", r"base.conv\1"),
            *_pair("backbone/stage1/block0/conv", "base.conv4.res_layer"),
            *(row for stage in stages for row in _eresnet_stage(stage)),
            ("neck/fusion", "base.m0.fpn.w1"),
            *_sequential(r"neck/lateral(\d)", r"base.m0.fpn.laterals.\1.conv"),
            (r"neck/smooth(\d)/norm/", lambda level: f"base.m0.fpn.itm.{level - 1}.conv.1."),
            (r"neck/smooth(\d)/", lambda level: f"base.m0.fpn.itm.{level - 1}.conv.0."),
            *_sequential(r"context(\d)/a", r"base.m0.FEM_\1.res_branch1"),
            *_pair(r"context(\d)/b", r"base.m0.FEM_\1.res_branch2"),
            *_pair(r"context(\d)/c", r"base.m0.FEM_\1.res_branch3"),
            *_HEADS,
        ]
    return [
        *_sequential("backbone/stem/conv1", "init_block"),
        *_stages("res_block"),
        (r"neck/lateral(\d)/", lambda level: f"fpn.latlayer{4 - level}."),
        (r"neck/smooth(\d)/", lambda level: f"fpn.toplayer{3 - level}."),
        (r"neck/extra(\d)/norm/", lambda index: f"layer{6 + index}.bn."),
        (r"neck/extra(\d)/", lambda index: f"layer{6 + index}.conv."),
        (r"context(\d)/kernel$", lambda level: f"MR{level + 1}.share_weight"),
        (r"context(\d)/norm(\d)/", lambda level, rate: f"MR{level + 1}.bn{(rate + 1) // 2}."),
        *_HEADS,
    ]


def torch_name(table: Table, name: str) -> str:
    """PyTorch's name for a variable such as `params/neck/lateral0/kernel`."""
    path = name.partition("/")[2]
    for pattern, theirs in table:
        if found := re.match(pattern, path):
            start = theirs(*map(int, found.groups())) if callable(theirs) else found.expand(theirs)
            rest = path[found.end() :]
            return start + _LEAVES.get(rest, rest)
    raise EmfaceError(f"this config's {path} has no counterpart in the PyTorch network")


def take_tensors(
    table: Table, shapes: Mapping[str, tuple[int, ...]], tensors: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The values of the variables in `shapes`, from a PyTorch state dict."""
    values = {}
    for name, shape in shapes.items():
        theirs = torch_name(table, name)
        if theirs not in tensors:
            raise EmfaceError(f"the tensor {theirs} is missing")
        tensor = tensors[theirs]
        expected = (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape
        if tensor.shape != expected:
            raise EmfaceError(f"the tensor {theirs} has shape {tensor.shape}, not {expected}")
        values[name] = (tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor).astype("f4")
    return values


def from_authors(spec: NetworkSpec, tensors: Mapping[str, np.ndarray]) -> Variables:
    """A whole network from its authors' state dict, which must fit it exactly."""
    table = authors_table(spec)
    shapes = {name: leaf.shape for name, leaf in leaves(variable_shapes(spec), "/")}
    values = take_tensors(table, shapes, tensors)
    used = {torch_name(table, name) for name in shapes}
    for name in tensors:
        if name not in used and not name.endswith("num_batches_tracked"):
            raise EmfaceError(f"the tensor {name} has no place in this config's network")
    return nest(values)
