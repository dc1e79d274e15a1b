"""Writing a model in the format that a file's suffix names."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from emface_jax.deploy.complete import completed
from emface_jax.deploy.int8 import calibration_photos, quantised
from emface_jax.deploy.portable import without_shapes
from emface_jax.errors import EmfaceError, require_choice
from emface_jax.export.raw import export_raw
from emface_jax.models.network import require_fit
from emface_jax.storage.outputs import single_output
from emface_jax.storage.weights import Model, weights_bytes

log = logging.getLogger(__name__)


class Form(NamedTuple):
    half: bool = True  # store the kernels in 16 bits or fewer
    raw: bool = False
    int8: Path | None = None  # a folder of photos to calibrate on
    threshold: float | None = None
    min_face: float = 0

    def applied(self, model: Model) -> Model:
        return model if self.threshold is None else model.with_detect(threshold=self.threshold)


class ExportFile:
    """A file that a model may be written to. It is checked at once, before any training."""

    def __init__(self, path: Path, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
        require_choice(f"the suffix of {path}", path.suffix.lower(), (".safetensors", ".onnx"))
        self._path, (self._outputs, self._name) = path, single_output(path, inputs, overwrite)
        self._outputs.check(self._name)

    def write(self, model: Model, form: Form) -> None:
        is_onnx = self._path.suffix.lower() == ".onnx"
        if not is_onnx and (form.raw or form.int8):
            raise EmfaceError("--raw and --int8 are for .onnx files")
        if form.min_face and (form.raw or not is_onnx):
            raise EmfaceError("--min_face is for a complete .onnx file, which makes its own passes")
        require_fit(model.spec.model, model.variables)
        if is_onnx:
            content = onnx_bytes(model, form)
        else:
            content = weights_bytes(form.applied(model), half=form.half)
        self._outputs.write(self._name, content)
        log.info("Wrote %s (%.1f MB)", self._path, len(content) / 1e6)


def onnx_bytes(model: Model, form: Form) -> bytes:
    """By default, a bundled model's file holds the int8 graph that `Detector` runs."""
    ready, model = model.graphs.get("int8"), form.applied(model)
    if form.int8:
        graph = quantised(export_raw(model), calibration_photos(form.int8))
    elif ready and form.half and not form.raw:
        graph = ready.read_bytes()
    else:
        graph = export_raw(model, half=form.half)
    return without_shapes(graph) if form.raw else completed(graph, model.spec, form.min_face)
