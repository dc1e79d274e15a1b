"""`emface evaluate`."""

import logging
from argparse import Namespace
from pathlib import Path

from emface_jax.cli.media import load_detector
from emface_jax.data.datasets import DataSource
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.scoring import evaluate_detector, evaluate_files
from emface_jax.storage.runs import latest_run, read_run_config
from emface_jax.storage.zoo import QUICKEST, locate

log = logging.getLogger(__name__)


def evaluate(flags: Namespace) -> int:
    if flags.predictions:
        source = DataSource(flags.data_dir, category=flags.category or "")
        benchmark = open_benchmark(source, flags.split, images=False)
        if not benchmark.subsets:
            raise EmfaceError(f"{benchmark.dataset.origin} has no labels to score against")
        metrics = evaluate_files(flags.predictions, benchmark, flags.out)
    else:
        model = flags.model or str(latest_run() or QUICKEST)
        log.info("Scoring %s", f"the bundled model, {model}" if model == QUICKEST else model)
        benchmark = open_benchmark(_data_for(locate(model), flags), flags.split)
        out = flags.out or (None if benchmark.subsets else Path("submission"))
        detector = load_detector(model, flags).for_benchmark(flags.protocol)
        metrics = evaluate_detector(detector, model, benchmark, out)
        if out:
            log.info("Wrote %s", out / "predictions")
    for name in benchmark.subsets:
        print(f"{name}: {100 * metrics[name]:.2f}")
    log.info("%d images; protocol: %s", metrics["images"], metrics["protocol"])
    return 0


def _data_for(model: Path, flags: Namespace) -> DataSource:
    """The data that the flags name. Where they are silent, a run is scored on its own dataset."""
    if not model.is_dir():
        return DataSource(flags.data_dir, category=flags.category or "")
    config = read_run_config(model)
    category = flags.category or config["data"]["category"]
    if flags.data_dir:
        return DataSource(flags.data_dir, category=category)
    stored = config.get("data_dir")
    return DataSource(Path(stored) if stored else None, config["data"]["source"], category)
