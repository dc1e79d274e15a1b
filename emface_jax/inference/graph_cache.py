"""A model's ONNX graph, without importing JAX where it has been made before."""

import contextlib
import hashlib
import logging
from pathlib import Path

import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.storage.files import cache_dir, write_atomically
from emface_jax.storage.weights import Model
from emface_jax.storage.zoo import BUNDLED_WEIGHTS
from emface_jax.trees import leaves
from emface_jax.version import __version__

_KEPT_GRAPHS = 8

log = logging.getLogger(__name__)


def fingerprint(model: Model) -> str:
    """A digest of all that the graph depends on."""
    digest = hashlib.sha256(repr((model.spec.model, model.spec.detect.branch)).encode())
    for _, values in sorted(leaves(model.variables, "/")):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:16]


def bundled_graph_path(model: Model, *, int8: bool = False) -> Path:
    """Where the package holds this model's graph, if it is the bundled one."""
    return BUNDLED_WEIGHTS.with_name(fingerprint(model) + (".int8.onnx" if int8 else ".onnx"))


def cached_graph(model: Model) -> bytes:
    bundled = bundled_graph_path(model)
    if bundled.is_file():
        return bundled.read_bytes()
    path = cache_dir() / "graphs" / f"{__version__}-{bundled.name}"
    with contextlib.suppress(OSError):
        return path.read_bytes()
    from emface_jax.export.onnx_export import export_onnx  # imports JAX

    graph = export_onnx(model)
    try:
        write_atomically(path, graph)
        by_age = sorted(path.parent.glob("*.onnx"), key=lambda other: other.stat().st_mtime)
        for old in by_age[:-_KEPT_GRAPHS]:
            old.unlink()
    except (EmfaceError, OSError) as error:
        log.warning("The model's graph will be made again next time: %s", error)
    return graph
