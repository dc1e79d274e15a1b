"""Finding a model by its name, its run's folder or its file."""

import os
from pathlib import Path

from emface_jax.errors import EmfaceError
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.weights import Model, load_weights

ModelSource = str | os.PathLike[str]

BUNDLED = "emface_small"
BUNDLED_WEIGHTS = Path(__file__).parents[1] / "bundled" / f"{BUNDLED}.safetensors"
NAMES = (BUNDLED, "eresfd")


def locate(source: ModelSource) -> Path:
    """A model's weights file or run folder. Naming `eresfd` fetches it on first use."""
    if source == BUNDLED:
        return BUNDLED_WEIGHTS
    if source == "eresfd":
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
    if not path.is_dir():
        return load_weights(path)
    from emface_jax.storage.checkpoints import restore_checkpoint  # imports JAX
    from emface_jax.storage.runs import read_run_config

    spec = parse_spec(ModelSpec, read_run_config(path))
    tree = restore_checkpoint(path)
    if tree is None:
        raise EmfaceError(f"{path} has no checkpoint yet")
    return Model(spec, tree.get("average", tree["variables"]))
