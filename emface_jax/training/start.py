"""The weights that a new run starts from."""

import dataclasses
from pathlib import Path

import safetensors.numpy
from ml_collections import ConfigDict

from emface_jax.errors import EmfaceError, first_line
from emface_jax.models.layers import Variables, is_under
from emface_jax.models.network import init_variables
from emface_jax.models.torch_names import imagenet_table, take_tensors
from emface_jax.spec import NetworkSpec
from emface_jax.storage.runs import first_difference
from emface_jax.storage.zoo import load_model
from emface_jax.trees import leaves, nest


def starting_variables(spec: NetworkSpec, train: ConfigDict) -> Variables:
    """Those of `train.init_from`, or else fresh ones with the backbone's ImageNet weights."""
    if train.init_from:
        model = load_model(train.init_from)
        stored, wanted = ({"model": dataclasses.asdict(s)} for s in (model.spec.model, spec))
        if difference := first_difference(stored, wanted):
            raise EmfaceError(f"{train.init_from} holds another network: {difference}")
        return model.variables
    variables = init_variables(spec, train.seed)
    if train.backbone_weights:
        return with_imagenet(spec, variables, train.backbone_weights, train.backbone_stages)
    return variables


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
