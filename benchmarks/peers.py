"""The detectors that we compare with. Each goes from an RGB array to `Faces`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from emface_jax import Detector, Faces
from emface_jax.boxes import from_centres, from_xywh
from emface_jax.inference.nms import suppress
from emface_jax.inference.openvino_runtime import import_openvino
from emface_jax.inference.runtime import Candidates, padded
from emface_jax.spec import ALL_BRANCHES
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
        return Faces.empty() if rows is None else Faces(from_xywh(rows), rows[:, -1])

    return detect


def yunet_openvino(path: Path, threads: int) -> Detect:
    """YuNet's file in our runtime, at its quickest float type and with our NMS."""
    openvino = import_openvino()
    core = openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(core.read_model(path))
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(steps.build(), "CPU", options).create_infer_request()

    def detect(image: np.ndarray) -> Faces:
        image = padded(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), 32, (0, 0, 0))
        outputs, parts = request.infer([image[None]], share_inputs=True, share_outputs=True), []
        for stride in 8, 16, 32:
            scores = np.sqrt(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel()
            cells = np.flatnonzero(scores > YUNET_THRESHOLD)
            offsets = outputs[f"bbox_{stride}"][0, cells]
            corner = np.stack(np.divmod(cells, image.shape[1] // stride)[::-1], axis=1)
            boxes = from_centres(corner + offsets[:, :2], np.exp(offsets[:, 2:])) * stride
            parts.append(Faces(boxes, scores[cells]))
        return suppress(Faces.joined(parts), YUNET_IOU)

    return detect


class OnnxRuntime:
    """A runtime for `Detector`, in float32."""

    name, batch = "onnxruntime float32", 1

    def __init__(self, graph: bytes, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(graph, options)

    def __call__(self, images: Sequence[np.ndarray], threshold: float) -> list[Candidates]:
        found = []
        for image in images:
            offsets, scores = self._session.run(None, {"images": image[None]})
            found.append(Candidates.above(threshold, offsets[0].T, scores[0].T, image.shape[:2]))
        return found


def unfolded(model: Model, threads: int) -> Detect:
    """All of a model's branches, unfolded, in one pass of float32 ONNX Runtime."""
    from emface_jax.export.raw import export_raw  # JAX would count in the others' memory

    runtime = OnnxRuntime(export_raw(model.with_branch(ALL_BRANCHES), fold=False), threads)
    return Detector(model.spec, runtime, model.spec.detect.threshold, "original")
