"""The detectors that we compare with. Each goes from an RGB array to `Faces`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from emface_jax import Detector, Faces
from emface_jax.boxes import from_centres, from_xywh
from emface_jax.inference.decoding import Piece, Search, faces_in
from emface_jax.inference.detector import BENCHMARK_CANDIDATES
from emface_jax.inference.nms import suppress
from emface_jax.inference.openvino_runtime import import_openvino
from emface_jax.pixels import padded
from emface_jax.spec import ALL_BRANCHES, ModelSpec
from emface_jax.storage.weights import Model

Detect = Callable[[np.ndarray], Faces]

YUNET_THRESHOLD, YUNET_IOU = 0.9, 0.3  # OpenCV's defaults


def yunet_opencv(
    path: Path, threads: int, threshold: float = YUNET_THRESHOLD, iou: float = YUNET_IOU
) -> Detect:
    cv2.setNumThreads(threads)
    net = cv2.FaceDetectorYN.create(str(path), "", (320, 320), threshold, iou)

    def detect(image: np.ndarray) -> Faces:
        if net.getInputSize() != image.shape[1::-1]:
            net.setInputSize(image.shape[1::-1])
        rows = net.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        if rows is None:
            return Faces.empty(landmarks=True)
        return Faces(from_xywh(rows), rows[:, -1], rows[:, 4:14].reshape(-1, 5, 2))

    return detect


def _in_openvino(path: Path, threads: int, mean: float = 0, scale: float = 1) -> Callable[..., Any]:
    """A peer's file in our runtime, at its quickest float type, taking bytes of any size."""
    openvino = import_openvino()
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape([1, 3, -1, -1])
    steps = openvino.preprocess.PrePostProcessor(model)
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    if mean:
        steps.input().preprocess().convert_element_type(openvino.Type.f32).mean(mean).scale(scale)
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(steps.build(), "CPU", options).create_infer_request()
    return lambda image: request.infer([image[None]], share_inputs=True, share_outputs=True)


def _corners(cells: np.ndarray, columns: int) -> np.ndarray:
    return np.stack(np.divmod(cells, columns)[::-1], axis=1)


def yunet_openvino(
    path: Path, threads: int, threshold: float = YUNET_THRESHOLD, iou: float = YUNET_IOU
) -> Detect:
    run = _in_openvino(path, threads)

    def detect(image: np.ndarray) -> Faces:
        image = padded(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), 32, (0, 0, 0))
        outputs, parts = run(image), []
        for stride in 8, 16, 32:
            scores = np.sqrt(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel()
            cells = np.flatnonzero(scores > threshold)
            offsets, corner = (
                outputs[f"bbox_{stride}"][0, cells],
                _corners(cells, image.shape[1] // stride),
            )
            boxes = from_centres(corner + offsets[:, :2], np.exp(offsets[:, 2:]))
            points = corner[:, None] + outputs[f"kps_{stride}"][0, cells].reshape(-1, 5, 2)
            parts.append(Faces(boxes * stride, scores[cells], points * stride))
        return suppress(Faces.joined(parts)[:BENCHMARK_CANDIDATES], iou)

    return detect


def scrfd_openvino(path: Path, threads: int, threshold: float = 0.5, iou: float = 0.4) -> Detect:
    """SCRFD-2.5G with landmarks, by default at insightface's thresholds."""
    run = _in_openvino(path, threads, 127.5, 128)

    def detect(image: np.ndarray) -> Faces:
        image, parts = padded(image, 32, (0, 0, 0)), []
        outputs = {(x.size // x.shape[-1], x.shape[-1]): x for x in run(image).to_tuple()}
        for stride in 8, 16, 32:
            count = 2 * image.size // 3 // stride**2  # two anchors at each cell's corner
            scores, reach, points = (outputs[count, n].reshape(count, n) for n in (1, 4, 10))
            rows = np.flatnonzero(scores > threshold)
            corner = _corners(rows // 2, image.shape[1] // stride)
            boxes = np.hstack([corner - reach[rows, :2], corner + reach[rows, 2:]])
            points = corner[:, None] + points[rows].reshape(-1, 5, 2)
            parts.append(Faces(boxes * stride, scores[rows, 0], points * stride))
        return suppress(Faces.joined(parts)[:BENCHMARK_CANDIDATES], iou)

    return detect


class OnnxRuntime:
    """A runtime for `Detector`, in float32."""

    name, batch, workers = "onnxruntime float32", 1, 1

    def __init__(self, graph: bytes, spec: ModelSpec, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session, self._spec = onnxruntime.InferenceSession(graph, options), spec

    def __call__(self, pieces: Sequence[Piece], search: Search, in_bulk: bool) -> list[Faces]:
        found = []
        for piece in pieces:
            outputs = [x[0].T for x in self._session.run(None, {"images": piece.pixels[None]})]
            found.append(faces_in(self._spec, piece, piece.pixels.shape, outputs, search))
        return found


def unfolded(model: Model, threads: int) -> Detect:
    """All of a model's branches, unfolded, in one pass of float32 ONNX Runtime."""
    from emface_jax.export.raw import export_raw  # JAX would count in the others' memory

    runtime = OnnxRuntime(
        export_raw(model.with_branch(ALL_BRANCHES), fold=False), model.spec, threads
    )
    return Detector(model.spec, runtime, model.spec.detect.threshold, "original")
