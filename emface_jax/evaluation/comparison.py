"""Scoring models and folders of predictions on the same images, and writing the results."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from emface_jax.data.examples import Example
from emface_jax.evaluation.benchmark import Benchmark
from emface_jax.evaluation.plots import plot_curves
from emface_jax.evaluation.predictions import (
    file_names,
    find_files,
    format_prediction,
    read_predictions,
)
from emface_jax.evaluation.report import Result, report_page
from emface_jax.evaluation.scoring import detect_all
from emface_jax.inference.detector import Detector
from emface_jax.storage.outputs import Outputs

FORMAT_VERSION = 1
METRICS, PLOT, REPORT = "metrics.json", "precision_recall.png", "report.html"

log = logging.getLogger(__name__)


def compare(
    benchmark: Benchmark,
    detectors: Mapping[str, Detector],
    folders: Sequence[Path],
    outputs: Outputs | None = None,
) -> list[Result]:
    """Score detectors from `for_benchmark`, and prediction folders.

    With several, each one's own files go into a numbered folder beside the report.
    """
    dataset = benchmark.dataset
    listed = [example.name for example in dataset.listed]
    files = {folder: find_files(folder, listed) for folder in folders}
    examples = _common_examples(benchmark, bool(detectors), list(files.values()))
    count = len(detectors) + len(files)
    places = [f"{number}/" for number in range(1, count + 1)] if count > 1 else [""]
    names = file_names(listed)
    if outputs:
        outputs.protect(path for each in files.values() for path in each.values())
        outputs.protect([Path(dataset.origin)])
        predicted = [
            f"{p}predictions/{names[e.name]}" for p in places[: len(detectors)] for e in examples
        ]
        for name in REPORT, *(p + name for p in places for name in (METRICS, PLOT)), *predicted:
            outputs.check(name)
    results = []
    for name, detector in detectors.items():
        found = detect_all(detector, examples)
        method = {
            "protocol": detector.protocol,
            "model": name,
            "branch": detector.spec.detect.branch,
            "threshold": detector.threshold,
            "runtime": detector.runtime.name,
        }
        results.append(Result(name, found, benchmark.curves(found), method))
    for folder, paths in files.items():
        found, missing = read_predictions(paths, [example.name for example in examples])
        method = {"protocol": "predictions", "predictions": str(folder), "missing": missing}
        results.append(Result(str(folder), found, benchmark.curves(found), method))
    if outputs:
        for place, result in zip(places, results, strict=True):
            _write(result, names, outputs, place)
        if benchmark.subsets:
            outputs.write(REPORT, report_page(results, examples))
    return results


def _common_examples(
    benchmark: Benchmark, needs_images: bool, predictions: Sequence[Mapping[str, Path]]
) -> list[Example]:
    """The images at hand, if a model runs or predictions were made from just those; else all."""
    dataset = benchmark.dataset
    present = {example.name for example in dataset.present}
    if needs_images or any(files.keys() <= present for files in predictions):
        log.info("%s", dataset.summary())
        return dataset.present
    return dataset.listed


def _write(result: Result, names: Mapping[str, str], outputs: Outputs, place: str) -> None:
    if "model" in result.method:
        for image, name in names.items():
            if image in result.found:
                outputs.write(
                    f"{place}predictions/{name}", format_prediction(image, result.found[image])
                )
            else:  # an earlier run's file would be scored along with these
                outputs.remove(f"{place}predictions/{name}")
    metrics = {
        "format_version": FORMAT_VERSION,
        **{k: curve.ap for k, curve in result.curves.items()},
    }
    metrics |= {"images": len(result.found), "images_listed": len(names), **result.method}
    outputs.write(place + METRICS, json.dumps(metrics, indent=2) + "\n")
    if result.curves:
        outputs.write(place + PLOT, plot_curves(result.curves, result.name))
