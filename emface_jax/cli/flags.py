"""Every command's flags."""

import argparse
import re
from pathlib import Path

from emface_jax.hiding.masks import MARGIN, METHODS, SHAPES
from emface_jax.inference.runtime import PRECISIONS, RUNTIMES
from emface_jax.media.alignment import USUAL_SIZE
from emface_jax.media.clips import Encoding
from emface_jax.spec import PROTOCOLS
from emface_jax.storage.zoo import DEFAULT_MODEL, MOST_ACCURATE, NAMES

Parser = argparse.ArgumentParser

_MODEL = f"a name ({', '.join(NAMES)}), a run's folder or a weights file"
_DATA = "the dataset (default: EMFACE_DATA_DIR, or WIDER FACE downloaded into the cache)"


def _path(text: str) -> Path:
    if not text.strip():  # as an unset shell variable gives; it would mean the current folder
        raise argparse.ArgumentTypeError("it is empty; for the current folder, give a dot")
    return Path(text)


def _not_negative(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise argparse.ArgumentTypeError(f"expected a number that is 0 or more, not {text!r}")
    return float(text)


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})", text)):
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, such as 480x640, not {text!r}")
    return int(found[1]), int(found[2])


def _config(parser: Parser) -> None:
    parser.add_argument(
        "--config", required=True, help="a name or a file; --config.a.b=VALUE changes a field"
    )


def _out(parser: Parser, purpose: str, required: bool = True, flag: str = "--out") -> None:
    parser.add_argument(flag, type=_path, required=required, help=purpose)
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that emface did not write"
    )


def _branch(parser: Parser) -> None:
    parser.add_argument("--branch", type=int, help="the RFP's dilation rate to run; 0 runs all")


def _model_options(parser: Parser) -> None:
    _branch(parser)
    parser.add_argument("--parts", help="the config file that adds the model's own modules")
    parser.add_argument(
        "--min_face",
        type=_not_negative,
        default=0,
        help="skip the work that only faces under this many pixels need",
    )


def _runtime(parser: Parser) -> None:
    _model_options(parser)
    parser.add_argument("--runtime", choices=RUNTIMES, default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    parser.add_argument("--threads", type=int, default=0, help="for OpenVINO (default: all cores)")


def _one_model(parser: Parser, default: str) -> None:
    parser.add_argument("--model", default=default, help=f"{_MODEL} (default: %(default)s)")
    parser.add_argument("--threshold", type=float, help="the least score (default: the model's)")


def _media(parser: Parser, model: str) -> None:
    parser.add_argument("paths", nargs="+", type=_path, metavar="PATH", help="files and folders")
    _one_model(parser, model)
    _runtime(parser)


def detect(parser: Parser) -> None:
    """print the faces in photos and videos as JSON lines"""
    _media(parser, DEFAULT_MODEL)
    _out(parser, "a folder for copies with the faces drawn", required=False)


def crop(parser: Parser) -> None:
    """write an upright, aligned crop of each face in photos"""
    _media(parser, DEFAULT_MODEL)
    _out(parser, "a folder for the crops")
    parser.add_argument("--size", type=int, default=USUAL_SIZE, help="(default: %(default)s)")


def anonymize(parser: Parser) -> None:
    """hide the faces in photos and videos"""
    _media(parser, MOST_ACCURATE)
    _out(parser, "a folder for the results, and for the record of what was covered")
    parser.add_argument("--method", choices=METHODS, default=METHODS[0])
    parser.add_argument(
        "--shape", choices=SHAPES, default="auto", help="auto: an ellipse for blur, and else a box"
    )
    parser.add_argument(
        "--margin",
        type=_not_negative,
        default=MARGIN,
        help="added on each side, as a share of the face's size (default: %(default)s)",
    )
    review = parser.add_argument_group("reviewing and correcting")
    review.add_argument(
        "--review", type=_path, metavar="DIR", help="write a page of the faces here"
    )
    review.add_argument(
        "--keep", action="append", default=[], metavar="ID,...", help="leave these faces showing"
    )
    review.add_argument(
        "--boxes",
        type=_path,
        metavar="FILE",
        help="cover an edited record's boxes, and detect nothing",
    )
    video = parser.add_argument_group("video")
    video.add_argument(
        "--crf",
        type=float,
        default=Encoding.crf,
        help="lower is better quality (default: %(default)s)",
    )
    video.add_argument("--mute", action="store_true", help="leave the sound out")
    video.add_argument("--thorough", action="store_true", help="search every frame at full size")


def label(parser: Parser) -> None:
    """make a model-labelled dataset of photos, to correct and to train on"""
    _media(parser, MOST_ACCURATE)
    _out(parser, "a folder for the dataset")
    parser.add_argument("--format", choices=("coco", "yolo"), default="coco")


def train(parser: Parser) -> None:
    """start or resume a training run"""
    _config(parser)
    parser.add_argument("--workdir", type=_path, help="the run's folder (default: runs/CONFIG)")
    parser.add_argument("--data_dir", type=_path, help=f"{_DATA}; a paused run keeps its own")
    parser.add_argument(
        "--fit_minutes",
        type=_not_negative,
        default=0,
        help="choose train.steps so that a new run ends, cooled down, in this time",
    )
    _out(parser, "write the finished model to this file", required=False, flag="--export")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the first host's address")
    hosts.add_argument("--hosts", type=int, help="how many there are")
    hosts.add_argument("--host_id", type=int, help="this one's number, from 0")
    hosts.add_argument(
        "--distributed", action="store_true", help="ask Slurm or the TPU pod instead"
    )


def evaluate(parser: Parser) -> None:
    """score and compare models and prediction files"""
    parser.add_argument("--split", choices=("val", "test", "train"), default="val")
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        help=f"{_MODEL}; may be repeated (default: the latest run, or else {MOST_ACCURATE})",
    )
    parser.add_argument(
        "--predictions",
        type=_path,
        action="append",
        default=[],
        help="a folder of any detector's files; may be repeated",
    )
    parser.add_argument("--data_dir", type=_path, help=f"{_DATA}; a run brings its own")
    parser.add_argument("--category", help="the class of faces, where the dataset has several")
    parser.add_argument("--protocol", choices=PROTOCOLS, help="(default: the model's)")
    _out(parser, "a folder for a report, metrics, predictions and plots", required=False)
    _runtime(parser)


def export(parser: Parser) -> None:
    """write a model as .safetensors or .onnx"""
    _one_model(parser, MOST_ACCURATE)
    _out(parser, "a .safetensors or .onnx file")
    parser.add_argument("--float32", action="store_true", help="keep kernels in full precision")
    parser.add_argument("--raw", action="store_true", help="ONNX: the network alone, with no NMS")
    parser.add_argument(
        "--int8", type=_path, metavar="DIR", help="ONNX: 8 bits, calibrated on the photos in DIR"
    )
    _model_options(parser)


def import_(parser: Parser) -> None:
    """convert the papers' authors' PyTorch weights"""
    _config(parser)
    parser.add_argument(
        "source", type=_path, help="a .pth or .safetensors file, or EResFD's folder"
    )
    _out(parser, "a .safetensors file")


def info(parser: Parser) -> None:
    """count a config's parameters and multiply-adds"""
    _config(parser)
    parser.add_argument("--size", type=_size, default=(960, 1024), help="(default: 960x1024)")
    parser.add_argument("--layers", action="store_true", help="a row for each layer")
    _branch(parser)
