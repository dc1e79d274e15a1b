"""A model's ONNX graph, without importing JAX where it has been made before."""

import contextlib
import dataclasses
import hashlib
import json
import logging

import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.requirements import needing
from emface_jax.storage.files import cache_dir, write_atomically
from emface_jax.storage.weights import Model
from emface_jax.trees import leaves
from emface_jax.version import __version__

_KEPT_GRAPHS = 8

log = logging.getLogger(__name__)


def fingerprint(model: Model) -> str:
    """A digest of all that the graph depends on."""
    described = __version__, dataclasses.asdict(model.spec.model), model.spec.detect.branch
    digest = hashlib.sha256(json.dumps(described).encode())
    for name, values in sorted(leaves(model.variables, "/")):
        digest.update(f"{name}{values.shape}".encode())
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:16]


def _checksum(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()[:16]


def cached_graph(model: Model) -> bytes:
    """The raw float graph. A cached file's name holds its checksum, so a damaged one is remade."""
    if "float" in model.graphs:
        return model.graphs["float"].read_bytes()
    folder, key = cache_dir() / "graphs", fingerprint(model)
    for path in folder.glob(f"{key}-*.onnx"):
        with contextlib.suppress(OSError):
            graph = path.read_bytes()
            if path.stem == f"{key}-{_checksum(graph)}":
                return graph
    with needing("everything", "running a model that is not bundled"):
        from emface_jax.export.raw import export_raw  # imports JAX

    graph = export_raw(model)
    if model.spec.model.has_own_parts:  # their code may change, and the fingerprint would not
        return graph
    try:
        write_atomically(folder / f"{key}-{_checksum(graph)}.onnx", graph)
        by_age = sorted(folder.glob("*.onnx"), key=lambda other: other.stat().st_mtime)
        for old in by_age[:-_KEPT_GRAPHS]:
            old.unlink()
    except (EmfaceError, OSError) as error:
        log.warning("The model's graph will be made again next time: %s", error)
    return graph
