"""`emface train`."""

import logging
from argparse import Namespace
from pathlib import Path

from emface_jax.config import load_config
from emface_jax.deploy.files import ExportFile, Form
from emface_jax.errors import EmfaceError
from emface_jax.inference.runtime import has_accelerator_plugin
from emface_jax.storage.runs import RUNS
from emface_jax.storage.zoo import load_model
from emface_jax.training import hosts, process, run

log = logging.getLogger(__name__)


def train(flags: Namespace) -> int:
    if not has_accelerator_plugin():
        process.reuse_freed_memory()
    config = load_config(flags.config, flags.changes)
    workdir = flags.workdir or RUNS / Path(flags.config).stem
    origins = [Path(name) for name in (config.train.init_from, config.train.teacher) if name]
    target = flags.export and ExportFile(flags.export, origins, flags.overwrite)
    given = [value is not None for value in (flags.coordinator, flags.hosts, flags.host_id)]
    if any(given) != all(given):
        raise EmfaceError("--coordinator, --hosts and --host_id go together")
    if flags.coordinator or flags.distributed:
        hosts.join_hosts(flags.coordinator, flags.hosts, flags.host_id)
    outcome = run.train(
        config,
        workdir,
        flags.data_dir,
        fit_minutes=flags.fit_minutes,
        flagged=flags.changes,
        overwrite=flags.overwrite,
    )
    if not outcome.finished:
        log.info("Saved step %d in %s; the same command goes on", outcome.step, workdir)
        return 128 + outcome.signal if outcome.signal else 0
    log.info("Finished at step %d, in %s", outcome.step, workdir)
    if target:
        hosts.on_first_host(lambda: target.write(load_model(workdir), Form()))
    return 0
