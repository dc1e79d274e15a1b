"""Every command's flags."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from emface_jax.errors import EmfaceError
from emface_jax.inference.runtime import PRECISIONS, RUNTIMES
from emface_jax.media.paint import MARGIN, METHODS
from emface_jax.spec import PROTOCOLS
from emface_jax.storage.zoo import QUICKEST
from emface_jax.version import __version__

_MODEL = "a name (emface_small, eresfd), a run's folder or a weights file"
_DATA = "the dataset (default: EMFACE_DATA_DIR, or WIDER FACE downloaded into the cache)"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise EmfaceError(f"{message}; see {self.prog} --help")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The flags, with those of the form `--config.a.b=VALUE` in `changes`."""
    changes, rest, words = {}, [], iter(arguments)
    for word in words:
        if word.startswith("--config."):
            name, equals, value = word.removeprefix("--config.").partition("=")
            changes[name] = value if equals else next(words, "")
        else:
            rest.append(word)
    parser = _parser()
    flags = parser.parse_args(rest, argparse.Namespace(changes=changes))
    if changes and "config" not in flags:
        parser.error(f"{flags.command} takes no --config.{next(iter(changes))}")
    return flags


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("emface", description="Find faces, and train face detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module, function, add_flags, purpose in [
        (
            "detect",
            "media",
            "detect",
            _detect,
            "print the faces in photos and videos as JSON lines",
        ),
        ("anonymize", "media", "anonymize", _anonymize, "hide the faces in photos and videos"),
        ("train", "train", "train", _train, "start or resume a training run"),
        ("evaluate", "evaluate", "evaluate", _evaluate, "score a model or prediction files"),
        ("export", "models", "export", _export, "write a model as .safetensors or .onnx"),
        ("import", "models", "import_", _import, "convert the papers' authors' PyTorch weights"),
        ("info", "models", "info", _info, "count a config's parameters and multiply-adds"),
    ]:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.set_defaults(handler=(module, function))
        add_flags(command)
    return parser


def _not_negative(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise argparse.ArgumentTypeError(f"expected a number that is 0 or more, not {text!r}")
    return float(text)


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})", text)):
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, such as 480x640, not {text!r}")
    return int(found[1]), int(found[2])


def _config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, help="a name or a file; --config.a.b=VALUE changes a field"
    )


def _branch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--branch", type=int, help="the RFP's dilation rate to run; 0 runs all")


def _runtime(parser: argparse.ArgumentParser) -> None:
    _branch(parser)
    parser.add_argument("--runtime", choices=RUNTIMES, default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    parser.add_argument("--threads", type=int, default=0, help="for OpenVINO (default: all cores)")


def _media(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="files and folders")
    parser.add_argument("--model", default=QUICKEST, help=f"{_MODEL} (default: %(default)s)")
    parser.add_argument("--threshold", type=float, help="the least score (default: the model's)")
    _runtime(parser)


def _detect(parser: argparse.ArgumentParser) -> None:
    _media(parser)
    parser.add_argument("--out", type=Path, help="a folder for copies with the boxes drawn")


def _anonymize(parser: argparse.ArgumentParser) -> None:
    _media(parser)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--method", choices=METHODS, default=METHODS[0])
    parser.add_argument(
        "--margin",
        type=_not_negative,
        default=MARGIN,
        help="added on each side, as a share of the face's size (default: %(default)s)",
    )


def _train(parser: argparse.ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--workdir", type=Path, help="the run's folder (default: runs/CONFIG)")
    parser.add_argument("--data_dir", type=Path, help=_DATA)
    parser.add_argument(
        "--fit_minutes",
        type=_not_negative,
        default=0,
        help="choose train.steps so that a new run ends, cooled down, in this time",
    )
    parser.add_argument("--export", type=Path, help="write the finished model to this file")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the first host's address")
    hosts.add_argument("--hosts", type=int, help="how many there are")
    hosts.add_argument("--host_id", type=int, help="this one's number, from 0")
    hosts.add_argument(
        "--distributed", action="store_true", help="ask Slurm or the TPU pod instead"
    )


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", choices=("val", "test", "train"), default="val")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--model", help=f"{_MODEL} (default: the latest run, or else {QUICKEST})")
    what.add_argument("--predictions", type=Path, help="a folder of any detector's files")
    parser.add_argument("--data_dir", type=Path, help=f"{_DATA}; a run brings its own")
    parser.add_argument("--category", help="the class of faces, where the dataset has several")
    parser.add_argument("--protocol", choices=PROTOCOLS, help="(default: the model's)")
    parser.add_argument("--out", type=Path, help="a folder for metrics, predictions and plots")
    _runtime(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=QUICKEST, help=f"{_MODEL} (default: %(default)s)")
    parser.add_argument("--out", type=Path, required=True, help="a .safetensors or .onnx file")
    parser.add_argument("--float32", action="store_true", help="do not store kernels as float16")
    _branch(parser)


def _import(parser: argparse.ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("source", type=Path, help="a .pth or .safetensors file, or EResFD's folder")
    parser.add_argument("--out", type=Path, required=True, help="a .safetensors file")


def _info(parser: argparse.ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--size", type=_size, default=(960, 1024), help="(default: 960x1024)")
    parser.add_argument("--layers", action="store_true", help="a row for each layer")
    _branch(parser)
