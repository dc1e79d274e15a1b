"""The `emface` command: flags in, one line for a fault, and an exit status."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from tqdm import tqdm

from emface_jax.cli.commands import parse
from emface_jax.errors import EmfaceError, first_line

log = logging.getLogger("emface_jax")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), sys.stderr)


def _terminate(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)  # unwinds, so that unfinished files are removed


def main(arguments: Sequence[str]) -> int:
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        flags = parse(arguments)
        return int(flags.run(flags))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except EmfaceError as error:
        log.error("%s", error)
    except OSError as error:
        log.error("%s%s", f"{error.filename}: " if error.filename else "", first_line(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 1


def run() -> None:
    sys.exit(main(sys.argv[1:]))
