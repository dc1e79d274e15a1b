"""Writing a model in the format that a file's suffix names."""

import logging
from pathlib import Path

from emface_jax.errors import require_choice
from emface_jax.export.raw import export_raw
from emface_jax.storage.files import write_atomically
from emface_jax.storage.weights import Model, save_weights

log = logging.getLogger(__name__)


def check_suffix(path: Path) -> None:
    require_choice(f"the suffix of {path}", path.suffix.lower(), (".safetensors", ".onnx"))


def export_model(model: Model, path: Path, *, half: bool = True) -> None:
    """`half` stores the kernels as float16. They are computed with in float32 either way."""
    check_suffix(path)
    if path.suffix.lower() == ".onnx":
        write_atomically(path, export_raw(model, half=half))
    else:
        save_weights(model, path, half=half)
    log.info("Wrote %s (%.1f MB)", path, path.stat().st_size / 1e6)
