"""Scoring a model or a folder of predictions, and writing the report."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from emface_jax.data.examples import Example
from emface_jax.data.images import Photo
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.benchmark import Benchmark
from emface_jax.evaluation.predictions import read_predictions, write_predictions
from emface_jax.faces import Faces
from emface_jax.inference.detector import Detector
from emface_jax.storage.files import write_atomically
from emface_jax.storage.weights import Model

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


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


def evaluate_detector(
    detector: Detector, name: str, benchmark: Benchmark, out: Path | None
) -> dict[str, Any]:
    """Score the images that are at hand. `detector` is one from `for_benchmark`."""
    dataset = benchmark.dataset
    log.info("%s", dataset.summary())
    found = detect_all(detector, dataset.present)
    if out:
        write_predictions(out / "predictions", found, [e.name for e in dataset.listed])
    method = {
        "protocol": detector.protocol,
        "model": name,
        "branch": detector.spec.detect.branch,
        "threshold": detector.threshold,
        "runtime": detector.runtime.name,
    }
    return _report(benchmark, found, method, name, out)


def evaluate_files(folder: Path, benchmark: Benchmark, out: Path | None) -> dict[str, Any]:
    """Score any detector's prediction files on the whole split."""
    found, missing = read_predictions(folder, [e.name for e in benchmark.dataset.listed])
    method = {"protocol": "predictions", "predictions": str(folder), "missing": len(missing)}
    return _report(benchmark, found, method, str(folder), out)


def _report(
    benchmark: Benchmark,
    found: Mapping[str, Faces],
    method: dict[str, Any],
    title: str,
    out: Path | None,
) -> dict[str, Any]:
    curves = benchmark.curves(found)
    metrics = {name: curve.ap for name, curve in curves.items()}
    metrics |= {"images": len(found), "images_listed": len(benchmark.dataset.listed), **method}
    if out:
        text = json.dumps({"format_version": FORMAT_VERSION, **metrics}, indent=2)
        write_atomically(out / "metrics.json", text + "\n")
    if out and curves:
        from emface_jax.evaluation.plots import plot_curves  # slow to import

        plot_curves(curves, title, out / "precision_recall.png")
    return metrics
