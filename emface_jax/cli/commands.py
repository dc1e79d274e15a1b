"""The table of commands, and parsing a command line by it."""

import argparse
from collections.abc import Callable, Sequence
from typing import NoReturn

from emface_jax.cli import flags, media, models
from emface_jax.errors import EmfaceError
from emface_jax.requirements import needing
from emface_jax.version import __version__


def _train(given: argparse.Namespace) -> int:
    with needing("everything", "training"):
        from emface_jax.cli.train import train  # imports JAX

    return train(given)


def _evaluate(given: argparse.Namespace) -> int:
    with needing("everything", "scoring"):
        from emface_jax.cli.evaluate import evaluate  # slow to import

        return evaluate(given)


_COMMANDS: dict[str, tuple[Callable[[flags.Parser], None], Callable[[argparse.Namespace], int]]] = {
    "detect": (flags.detect, media.detect),
    "crop": (flags.crop, media.crop),
    "anonymize": (flags.anonymize, media.anonymize),
    "label": (flags.label, media.label),
    "train": (flags.train, _train),
    "evaluate": (flags.evaluate, _evaluate),
    "export": (flags.export, models.export),
    "import": (flags.import_, models.import_),
    "info": (flags.info, models.info),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise EmfaceError(f"{message}; see {self.prog} --help")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The flags, with the command in `run` and those of the form `--config.a.b=X` in `changes`."""
    changes, rest, words = {}, [], iter(arguments)
    for word in words:
        if word.startswith("--config."):
            name, equals, value = word.removeprefix("--config.").partition("=")
            changes[name] = value if equals else next(words, "")
        else:
            rest.append(word)
    parser = _Parser("emface", description="Find faces, and train face detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (add_flags, run) in _COMMANDS.items():
        purpose = add_flags.__doc__
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.set_defaults(run=run)
        add_flags(command)
    given = parser.parse_args(rest, argparse.Namespace(changes=changes))
    if changes and "config" not in given:
        parser.error(f"{given.command} takes no --config.{next(iter(changes))}")
    return given
