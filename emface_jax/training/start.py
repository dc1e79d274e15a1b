"""The weights that a new run starts from."""

import dataclasses
from pathlib import Path

import safetensors.numpy
from ml_collections import ConfigDict

from emface_jax.errors import EmfaceError, first_line
from emface_jax.models.layers import Variables, is_under
from emface_jax.models.network import init_variables, require_fit, variable_shapes
from emface_jax.models.torch_names import imagenet_table, take_tensors
from emface_jax.spec import NetworkSpec
from emface_jax.storage.runs import differences
from emface_jax.storage.weights import Model
from emface_jax.trees import leaves, nest


def starting_variables(spec: NetworkSpec, train: ConfigDict, origin: Model | None) -> Variables:
    """Those of `train.init_from`, or else fresh ones with the backbone's ImageNet weights."""
    if origin:
        return _taken_over(spec, train, origin)
    variables = init_variables(spec, train.seed)
    if train.backbone_weights:
        return with_imagenet(spec, variables, train.backbone_weights, train.backbone_stages)
    return variables


def _taken_over(spec: NetworkSpec, train: ConfigDict, origin: Model) -> Variables:
    """A model's variables, with the landmark heads added or dropped as `spec` asks."""
    theirs = origin.spec.model
    require_fit(theirs, origin.variables)
    stored, wanted = (
        {"model": dataclasses.asdict(s)} for s in (theirs.with_landmarks(spec.head.landmarks), spec)
    )
    for difference in differences(stored, wanted).values():
        raise EmfaceError(f"{train.init_from} holds another network: {difference}")
    given = dict(leaves(origin.variables, "/"))
    adds_heads = spec.head.landmarks and not theirs.head.landmarks
    fresh = init_variables(spec, train.seed) if adds_heads else variable_shapes(spec)
    return nest({name: given.get(name, values) for name, values in leaves(fresh, "/")})


def with_imagenet(spec: NetworkSpec, variables: Variables, source: str, stages: int) -> Variables:
    """Fill a VGG, or a ResNet's stem and first `stages`, from a hub name or a safetensors file."""
    flat = dict(leaves(variables, "/"))
    parts = ("backbone/stem", *(f"backbone/stage{index + 1}" for index in range(stages)))
    if spec.backbone.kind == "vgg":
        parts = ("backbone",)
    shapes = {k: v.shape for k, v in flat.items() if is_under(tuple(k.split("/")[1:]), parts)}
    try:
        tensors = safetensors.numpy.load_file(_weights_file(source))
        return nest(flat | take_tensors(imagenet_table(spec), shapes, tensors))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise EmfaceError(f"cannot use backbone weights {source}: {first_line(error)}") from error


def _weights_file(source: str) -> Path:
    if source.endswith(".safetensors"):
        return Path(source)
    from huggingface_hub import hf_hub_download  # slow to import

    return Path(hf_hub_download(source, "model.safetensors"))
