"""Precision-recall plots, as the bytes of PNG files."""

import io
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from emface_jax.evaluation.ap import Curve

_COLUMNS = 3


def plot_curves(curves: Mapping[str, Curve], title: str) -> bytes:
    """One detector's subsets."""
    figure = Figure(figsize=(6, 5), layout="constrained")
    _draw(figure.subplots(), curves, title)
    return _png(figure, 150)


def plot_side_by_side(detectors: Mapping[str, Mapping[str, Curve]]) -> bytes:
    """A panel for each subset, with a curve for each detector."""
    subsets = list(next(iter(detectors.values())))
    rows, columns = -(-len(subsets) // _COLUMNS), min(len(subsets), _COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 3.8 * rows), layout="constrained")
    for place, subset in enumerate(subsets, 1):
        curves = {name: each[subset] for name, each in detectors.items()}
        _draw(figure.add_subplot(rows, columns, place), curves, subset)
    return _png(figure, 95)


def _draw(axes: Any, curves: Mapping[str, Curve], title: str) -> None:
    lines = [
        axes.plot(c.recall[c.recall > 0], c.precision[c.recall > 0])[0] for c in curves.values()
    ]
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="Recall", ylabel="Precision")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    labels = [f"{name[-40:]}: {100 * curve.ap:.2f}" for name, curve in curves.items()]
    for text in axes.legend(lines, labels, loc="lower left", fontsize="small").get_texts():
        text.set_parse_math(False)


def _png(figure: Figure, dpi: int) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()
