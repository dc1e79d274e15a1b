"""`emface export`, `emface import` and `emface info`."""

from argparse import Namespace

from emface_jax.config import load_config
from emface_jax.errors import EmfaceError
from emface_jax.export.files import export_model
from emface_jax.models.cost import cost_table
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.authors import import_checkpoint
from emface_jax.storage.zoo import load_model


def _spec(flags: Namespace) -> ModelSpec:
    return parse_spec(ModelSpec, load_config(flags.config, flags.changes))


def export(flags: Namespace) -> int:
    model = load_model(flags.model).with_branch(flags.branch)
    export_model(model, flags.out, half=not flags.float32)
    return 0


def import_(flags: Namespace) -> int:
    if flags.out.exists() and flags.source.exists() and flags.out.samefile(flags.source):
        raise EmfaceError(f"writing {flags.out} would overwrite the source; pick another --out")
    export_model(import_checkpoint(_spec(flags), flags.source), flags.out, half=False)
    return 0


def info(flags: Namespace) -> int:
    spec = _spec(flags)
    if flags.branch is not None:
        spec = spec.with_detect(branch=flags.branch)
    print(cost_table(spec, *flags.size, layers=flags.layers))
    return 0
