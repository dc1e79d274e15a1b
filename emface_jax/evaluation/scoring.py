"""Running a model on a split."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from tqdm import tqdm

from emface_jax.data.examples import Example
from emface_jax.data.images import Photo
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.ap import Curve
from emface_jax.evaluation.benchmark import Benchmark
from emface_jax.faces import Faces
from emface_jax.inference.detector import Detector
from emface_jax.storage.weights import Model

log = logging.getLogger(__name__)


class Result(NamedTuple):
    """One model's, or one folder of predictions'."""

    name: str
    found: Mapping[str, Faces]
    curves: Mapping[str, Curve]
    method: Mapping[str, Any]


def detect_all(detector: Detector, examples: list[Example]) -> dict[str, Faces]:
    """Each example's faces, with the digits that its prediction file holds."""

    def read(example: Example) -> Photo | None:
        try:
            return Photo.of(example.pixels())
        except EmfaceError as error:
            log.warning("%s; it counts as having no detections", error)
            return None

    found = detector.stream(examples, read)
    results = tqdm(found, total=len(examples), unit="image", disable=None, leave=False)
    return {example.name: faces.rounded() for example, _, faces in results}


def score_model(model: Model, benchmark: Benchmark) -> dict[str, float]:
    """Each subset's AP, with the model's own protocol."""
    found = detect_all(Detector.load(model).for_benchmark(), benchmark.dataset.present)
    return {name: curve.ap for name, curve in benchmark.curves(found).items()}
