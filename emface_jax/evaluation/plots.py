"""Precision-recall plots."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from emface_jax.evaluation.ap import Curve
from emface_jax.storage.files import atomic_path


def plot_curves(curves: Mapping[str, Curve], title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(c.recall[c.recall > 0], c.precision[c.recall > 0])[0] for c in curves.values()
    ]
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="Recall", ylabel="Precision")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    labels = [f"{name}: {100 * curve.ap:.2f}" for name, curve in curves.items()]
    for text in axes.legend(lines, labels, loc="lower left", fontsize="small").get_texts():
        text.set_parse_math(False)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=150)
