"""Weights files: safetensors, with the model's description and a format version inside."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from emface_jax.errors import EmfaceError, first_line
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.files import write_atomically
from emface_jax.storage.versions import NEWEST, upgraded
from emface_jax.trees import leaves, nest

METADATA_KEY = "emface"


@dataclasses.dataclass(frozen=True)
class Model:
    """All that detection needs."""

    spec: ModelSpec
    variables: dict[str, Any]  # {"params": ..., "batch_stats": ...}, as nested dicts of arrays
    terms: str = ""  # of use, where the weights or their training data have any
    branches: tuple[int, ...] | None = None  # those that training left fit to run; None: any
    # A bundled model's ready-made graphs. `dataclasses.replace` drops them, as it should.
    graphs: dict[str, Path] = dataclasses.field(default_factory=dict, init=False)

    def with_branch(self, branch: int | None) -> Model:
        """The model running another of the RFP's branches. None changes nothing."""
        if branch in (None, self.spec.detect.branch):
            return self
        spec = self.spec.with_detect(branch=branch)
        if self.branches is not None and branch not in self.branches:
            raise EmfaceError(
                f"this model finished its training on branch {self.branches[0]} alone, "
                f"so branch {branch} would give false faces"
            )
        return dataclasses.replace(self, spec=spec)

    def with_detect(self, **changes: Any) -> Model:
        return dataclasses.replace(self, spec=self.spec.with_detect(**changes))

    def header(self) -> dict[str, Any]:
        """What a stored file says about its tensors."""
        return {"terms": self.terms, "branches": self.branches, **dataclasses.asdict(self.spec)}


def half_if_it_fits(values: np.ndarray) -> np.ndarray:
    """A kernel as float16. Vectors stay: they take little room, and a variance needs its range."""
    fits = values.ndim == 4 and np.abs(values).max() < np.finfo(np.float16).max
    return values.astype(np.float16) if fits else values


def weights_bytes(model: Model, *, half: bool) -> bytes:
    """A weights file's content, with float16 kernels if `half`."""
    tensors = {k: np.ascontiguousarray(v, np.float32) for k, v in leaves(model.variables, "/")}
    if half:
        tensors = {name: half_if_it_fits(values) for name, values in tensors.items()}
    header = {"format_version": NEWEST["weights"], **model.header()}
    return bytes(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(header)}))


def save_weights(model: Model, path: Path, *, half: bool) -> None:
    write_atomically(path, weights_bytes(model, half=half))


def load_weights(path: Path) -> Model:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(METADATA_KEY, "null"))
        if header is None:
            raise EmfaceError(
                f"{path} holds no emface model; `emface import` converts the authors'"
            )
        header = upgraded("weights", header, path)
        tensors = {k: v.astype(np.float32) for k, v in safetensors.numpy.load_file(path).items()}
        branches = header["branches"] and tuple(header["branches"])
        model = Model(parse_spec(ModelSpec, header), nest(tensors), header["terms"], branches)
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise EmfaceError(
            f"{path} is truncated, or not a weights file: {first_line(error)}"
        ) from error
    require_finite(model, path)
    return model


def require_finite(model: Model, origin: object = "the model") -> None:
    for name, values in leaves(model.variables, "/"):
        if not np.isfinite(values).all() or (name.endswith("/var") and (values < 0).any()):
            raise EmfaceError(
                f"{origin} is damaged: {name} is not finite, or is a negative variance"
            )
