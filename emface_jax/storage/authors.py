"""The papers' authors' PyTorch checkpoints."""

import dataclasses
import glob
from pathlib import Path

import numpy as np
import safetensors.numpy

from emface_jax.errors import EmfaceError, first_line
from emface_jax.spec import ALL_BRANCHES, ModelSpec, parse_spec
from emface_jax.storage.download import ERESFD_REPOSITORY, Remote, download
from emface_jax.storage.files import cache_dir
from emface_jax.storage.weights import Model, require_finite, save_weights

ERESFD_PARTS = {
    part: Remote(f"{ERESFD_REPOSITORY}/weights/eresfd_16.pth.{part}.pth", sha256)
    for part, sha256 in {
        "base": "04164e2853fdc39b7da2ccd0c6c41ea544f6a6e7b1972dc4ad463d978760c10c",
        "loc": "030f66c4c5424c79299eb89b368d0ec193db3a134dcceb1afe86f0a7123f7336",
        "conf": "4e3ef145b262334355a38f394d73a9bd9627c46fb6eceaa263cdbbd03d4af3f4",
    }.items()
}
ERESFD_TERMS = (
    "EResFD's weights are by NAVER Corp., under Apache-2.0, and were trained on WIDER FACE, "
    "which is for non-commercial use"
)
EMFACE_TERMS = (
    "Imported from a PyTorch checkpoint, whose own terms apply. EMface's authors trained theirs on "
    "WIDER FACE, which is for non-commercial use"
)
_MEAN, _STD = (123.0, 117.0, 104.0), (1.0, 1.0, 1.0)


def import_checkpoint(spec: ModelSpec, source: Path) -> Model:
    """A model from its authors' checkpoint, with their normalisation and all of its branches."""
    from emface_jax.models.torch_names import from_authors  # imports JAX

    network = dataclasses.replace(spec.model, mean=_MEAN, std=_STD)
    tensors = read_tensors(source)
    try:
        variables = from_authors(network, tensors)
    except EmfaceError as error:
        released = network.neck.kind == "fpn" and network.neck.p6_from != "c5"
        hint = "; the authors' EMface needs --config=emface_r50_released" if released else ""
        raise EmfaceError(f"{source}: {error}{hint}") from error
    terms = ERESFD_TERMS if network.neck.kind == "sepfpn" else EMFACE_TERMS
    model = Model(
        ModelSpec(network, spec.detect).with_detect(branch=ALL_BRANCHES), variables, terms
    )
    require_finite(model, source)
    return model


def read_tensors(source: Path) -> dict[str, np.ndarray]:
    """One file, or EResFD's three by their folder, their common start or any one of them."""
    if source.is_dir():
        bases = sorted(source.glob("*.base.pth"))
        if len(bases) != 1:
            raise EmfaceError(f"{source} holds {len(bases)} files named *.base.pth; name one file")
        source = bases[0]
    start = str(source)
    for part in ERESFD_PARTS:
        start = start.removesuffix(f".{part}.pth")
    if not glob.glob(f"{glob.escape(start)}.*.pth") or (source.is_file() and start == str(source)):
        return _read_file(source)
    return {
        f"{part}.{name}": values
        for part in ERESFD_PARTS
        for name, values in _read_file(Path(f"{start}.{part}.pth")).items()
    }


def _read_file(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.numpy.load_file(path)
        import torch

        state = torch.load(path, map_location="cpu", weights_only=True)
        # A training checkpoint keeps the network under a key, and DataParallel adds a prefix.
        state = next((state[key] for key in ("state_dict", "weight") if key in state), state)
        return {k.removeprefix("module."): v.detach().float().numpy() for k, v in state.items()}
    except ModuleNotFoundError as error:
        raise EmfaceError(
            f"reading {path} needs PyTorch: install emface-jax's torch extra"
        ) from error
    except Exception as error:  # unpickling raises every kind
        raise EmfaceError(f"cannot read tensors from {path}: {first_line(error)}") from error


def released_eresfd() -> Path:
    """The released EResFD as a weights file in the cache, fetched and imported on first use."""
    folder = cache_dir() / "eresfd"
    path = folder / "eresfd.safetensors"
    if not path.is_file():
        from emface_jax.config import load_config

        for remote in ERESFD_PARTS.values():
            download(remote, folder, ERESFD_TERMS)
        spec = parse_spec(ModelSpec, load_config("eresfd"))
        save_weights(import_checkpoint(spec, folder), path, half=False)
    return path
