"""Finding a model by its name, its run's folder or its file."""

import json
import os
from pathlib import Path

from emface_jax.errors import EmfaceError
from emface_jax.requirements import needing
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.versions import upgraded
from emface_jax.storage.weights import Model, load_weights, require_finite

ModelSource = str | os.PathLike[str]

MOST_ACCURATE = "emface_small"
DEFAULT_MODEL = MOST_ACCURATE  # for finding faces
BUNDLED = (MOST_ACCURATE, "emface_tiny")
BUNDLED_DIR = Path(__file__).parents[1] / "bundled"  # with a folder for each model
MANIFEST = "manifest.json"
NAMES = (*BUNDLED, "eresfd")


def locate(source: ModelSource) -> Path:
    """A model's weights file or folder. Naming `eresfd` fetches it on first use."""
    if not isinstance(source, str | os.PathLike):
        raise EmfaceError(f"expected a model's name or path, not {type(source).__name__}")
    if source in BUNDLED:
        return BUNDLED_DIR / source
    if source == "eresfd":
        with needing("everything", "eresfd"):
            from emface_jax.storage.authors import released_eresfd

            return released_eresfd()
    if not os.path.exists(source):
        raise EmfaceError(
            f"no model {source}: give a weights file, a run's folder, or one of {', '.join(NAMES)}"
        )
    return Path(source)


def load_model(source: ModelSource) -> Model:
    """Load a model. A run gives its newest weights, or their average if it keeps one."""
    path = locate(source)
    if source in BUNDLED:
        return _load_bundled(path)
    return load_run(path) if path.is_dir() else load_weights(path)


def _load_bundled(folder: Path) -> Model:
    manifest = upgraded("manifest", json.loads((folder / MANIFEST).read_bytes()), folder)
    model = load_weights(folder / manifest["weights"])
    model.graphs.update({kind: folder / name for kind, name in manifest["graphs"].items()})
    return model


def load_run(run: Path, step: int | None = None) -> Model:
    """A run's model at the checkpoint of `step`, or at its newest."""
    with needing("everything", "opening a run"):
        from emface_jax.storage.checkpoints import restore_checkpoint  # imports JAX
        from emface_jax.storage.runs import is_solo_step, read_run_config

    config = read_run_config(run)
    spec = parse_spec(ModelSpec, config)
    tree = restore_checkpoint(run, step)
    if tree is None:
        raise EmfaceError(f"{run} has no checkpoint yet")
    solo = spec.detect.branch and is_solo_step(config["train"], int(tree["step"]) - 1)
    variables = tree.get("average", tree["variables"])
    model = Model(spec, variables, config["terms"], (spec.detect.branch,) if solo else None)
    require_finite(model, run)
    return model
