"""`emface evaluate`."""

import logging
from argparse import Namespace
from pathlib import Path

from emface_jax.cli.media import load_detector
from emface_jax.data.datasets import DataSource
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.comparison import compare
from emface_jax.storage.outputs import Outputs
from emface_jax.storage.runs import latest_run, read_run_config
from emface_jax.storage.zoo import BUNDLED, MOST_ACCURATE, locate

log = logging.getLogger(__name__)


def evaluate(flags: Namespace) -> int:
    models = list(dict.fromkeys(flags.model))
    if not models and not flags.predictions:
        models = [str(latest_run() or MOST_ACCURATE)]
    for model in models:
        log.info("Scoring %s", f"the bundled model, {model}" if model in BUNDLED else model)
    runs = [path for model in models if model not in BUNDLED and (path := locate(model)).is_dir()]
    benchmark = open_benchmark(_data_for(runs, flags), flags.split, images=bool(models))
    if flags.predictions and not benchmark.subsets:
        raise EmfaceError(f"{benchmark.dataset.origin} has no labels to score against")
    out = flags.out or (None if benchmark.subsets else Path("submission"))
    outputs = Outputs(out, map(Path, models), flags.overwrite) if out else None
    detectors = {
        model: load_detector(model, flags).for_benchmark(flags.protocol) for model in models
    }
    results = compare(benchmark, detectors, flags.predictions, outputs)
    if len(results) > 1:
        print(" | ".join(result.name for result in results))
    for subset in benchmark.subsets:
        print(f"{subset}:", " | ".join(f"{100 * each.curves[subset].ap:.2f}" for each in results))
    protocols = " | ".join(result.method["protocol"] for result in results)
    log.info("%d images; protocol: %s", len(results[0].found), protocols)
    return 0


def _data_for(runs: list[Path], flags: Namespace) -> DataSource:
    """The data that the flags name. Where they are silent, a run is scored on its own dataset."""
    if not runs:
        return DataSource(flags.data_dir, category=flags.category or "")
    config = read_run_config(runs[0])
    category = flags.category or config["data"]["category"]
    if flags.data_dir:
        return DataSource(flags.data_dir, category=category)
    stored = config.get("data_dir")
    return DataSource(Path(stored) if stored else None, config["data"]["source"], category)
