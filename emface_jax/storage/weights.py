"""Weights files: safetensors, with the model's description and a format version inside."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from emface_jax.errors import EmfaceError, first_line
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.files import require_format, write_atomically
from emface_jax.trees import leaves, nest

FORMAT_VERSION = 1
_METADATA_KEY = "emface"


@dataclasses.dataclass(frozen=True)
class Model:
    """All that detection needs."""

    spec: ModelSpec
    variables: dict[str, Any]  # {"params": ..., "batch_stats": ...}, as nested dicts of arrays
    terms: str = ""  # of use, where the weights or their training data have any

    def with_branch(self, branch: int | None) -> "Model":
        """The model running another of the RFP's branches. None changes nothing."""
        if branch is None:
            return self
        return dataclasses.replace(self, spec=self.spec.with_detect(branch=branch))


def narrowed(values: np.ndarray) -> np.ndarray:
    """A kernel as float16, if it fits. Vectors stay as they are: they are small, and touchy."""
    fits = values.ndim == 4 and np.abs(values).max() < np.finfo(np.float16).max
    return values.astype(np.float16) if fits else values


def save_weights(model: Model, path: Path, *, half: bool) -> None:
    """Write a weights file, with float16 kernels if `half`."""
    tensors = {k: np.ascontiguousarray(v, np.float32) for k, v in leaves(model.variables, "/")}
    if half:
        tensors = {name: narrowed(values) for name, values in tensors.items()}
    header = {"format_version": FORMAT_VERSION, "terms": model.terms}
    metadata = {_METADATA_KEY: json.dumps(header | dataclasses.asdict(model.spec))}
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def read_spec(path: Path) -> tuple[ModelSpec, str]:
    """A weights file's description and terms, without reading its tensors."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(_METADATA_KEY, "null"))
        if header is None:
            raise EmfaceError(
                f"{path} holds no emface model; `emface import` converts the authors'"
            )
        require_format(path, header["format_version"], FORMAT_VERSION)
        return parse_spec(ModelSpec, header), header["terms"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise EmfaceError(
            f"{path} is truncated, or not a weights file: {first_line(error)}"
        ) from error


def load_weights(path: Path) -> Model:
    spec, terms = read_spec(path)
    tensors = safetensors.numpy.load_file(path)
    return Model(spec, nest({k: v.astype(np.float32) for k, v in tensors.items()}), terms)
