"""`emface export`, `emface import` and `emface info`. Each imports JAX only when it is run."""

from argparse import Namespace

from emface_jax.requirements import needing
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.zoo import load_model, locate


def load_parts(flags: Namespace) -> None:
    """Run the config file of `--parts`, which adds a model's own modules."""
    if flags.parts:
        with needing("everything", "--parts"):
            from emface_jax.config import load_config

            load_config(flags.parts)


def _spec(flags: Namespace) -> ModelSpec:
    from emface_jax.config import load_config

    return parse_spec(ModelSpec, load_config(flags.config, flags.changes))


def export(flags: Namespace) -> int:
    with needing("everything", "exporting"):
        from emface_jax.deploy.files import ExportFile, Form

    load_parts(flags)
    source = locate(flags.model)
    target = ExportFile(
        flags.out, source.glob("*") if source.is_dir() else [source], flags.overwrite
    )
    model = load_model(flags.model).with_branch(flags.branch)
    target.write(
        model, Form(not flags.float32, flags.raw, flags.int8, flags.threshold, flags.min_face)
    )
    return 0


def import_(flags: Namespace) -> int:
    with needing("everything", "importing weights"):
        from emface_jax.deploy.files import ExportFile, Form
        from emface_jax.storage.authors import import_checkpoint

    target = ExportFile(flags.out, [flags.source], flags.overwrite)
    target.write(import_checkpoint(_spec(flags), flags.source), Form(half=False))
    return 0


def info(flags: Namespace) -> int:
    with needing("everything", "counting"):
        from emface_jax.models.cost import cost_table

    spec = _spec(flags)
    if flags.branch is not None:
        spec = spec.with_detect(branch=flags.branch)
    print(cost_table(spec, *flags.size, layers=flags.layers))
    return 0
