"""Scoring models and folders of predictions on the same images."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from emface_jax.data.examples import Example
from emface_jax.evaluation.benchmark import Benchmark
from emface_jax.evaluation.predictions import find_files, read_predictions
from emface_jax.evaluation.scoring import Result, detect_all
from emface_jax.inference.detector import Detector
from emface_jax.storage.outputs import Outputs

log = logging.getLogger(__name__)


def compare(
    benchmark: Benchmark,
    detectors: Mapping[str, Detector],
    folders: Sequence[Path],
    outputs: Outputs | None = None,
) -> list[Result]:
    """Score detectors from `for_benchmark`, and prediction folders."""
    dataset = benchmark.dataset
    listed = [example.name for example in dataset.listed]
    files = {folder: find_files(folder, listed) for folder in folders}
    examples = _common_examples(benchmark, bool(detectors), list(files.values()))
    if outputs:
        from emface_jax.evaluation.result_files import ResultFiles  # Matplotlib is slow to import

        outputs.protect(path for each in files.values() for path in each.values())
        outputs.protect([Path(dataset.origin)])
        result_files = ResultFiles(outputs, listed, examples, len(detectors) + len(files))
        result_files.check(len(detectors))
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
        result_files.write(results)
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
