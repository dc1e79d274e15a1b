"""The files that scoring writes: a report, and each detector's metrics, curves and predictions."""

import json
import logging
from collections.abc import Sequence

from emface_jax.data.examples import Example
from emface_jax.evaluation.plots import plot_curves
from emface_jax.evaluation.predictions import file_names, format_prediction
from emface_jax.evaluation.report import report_page
from emface_jax.evaluation.scoring import Result
from emface_jax.storage.outputs import Outputs

FORMAT_VERSION = 1
METRICS, PLOT, REPORT = "metrics.json", "precision_recall.png", "report.html"

log = logging.getLogger(__name__)


class ResultFiles:
    """With several detectors, each one's own files go into a numbered folder beside the report."""

    def __init__(
        self, outputs: Outputs, listed: Sequence[str], scored: Sequence[Example], count: int
    ) -> None:
        self._outputs, self._names, self._scored = outputs, file_names(listed), scored
        self._places = [f"{number}/" for number in range(1, count + 1)] if count > 1 else [""]

    def check(self, models: int) -> None:
        """Refuse before the work if a file is in the way. The first `models` write predictions."""
        predicted = [
            f"{place}predictions/{self._names[example.name]}"
            for place in self._places[:models]
            for example in self._scored
        ]
        own = [place + name for place in self._places for name in (METRICS, PLOT)]
        for name in REPORT, *own, *predicted:
            self._outputs.check(name)

    def write(self, results: Sequence[Result]) -> None:
        for place, result in zip(self._places, results, strict=True):
            if "model" in result.method:
                self._write_predictions(result, place)
            self._write_scores(result, place)
        labelled = bool(results[0].curves)
        if labelled:
            self._outputs.write(REPORT, report_page(results, self._scored))
        log.info("Wrote %s", self._outputs.folder / (REPORT if labelled else "predictions"))

    def _write_predictions(self, result: Result, place: str) -> None:
        for image, name in self._names.items():
            path = f"{place}predictions/{name}"
            if image in result.found:
                self._outputs.write(path, format_prediction(image, result.found[image]))
            else:  # an earlier run's file would be scored along with these
                self._outputs.remove(path)

    def _write_scores(self, result: Result, place: str) -> None:
        metrics = {
            "format_version": FORMAT_VERSION,
            **{subset: curve.ap for subset, curve in result.curves.items()},
            "images": len(result.found),
            "images_listed": len(self._names),
            **result.method,
        }
        self._outputs.write(place + METRICS, json.dumps(metrics, indent=2) + "\n")
        if result.curves:
            self._outputs.write(place + PLOT, plot_curves(result.curves, result.name))
