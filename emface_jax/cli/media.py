"""`emface detect`, `crop`, `anonymize` and `label`."""

import contextlib
import json
import logging
from argparse import Namespace
from collections.abc import Callable, Iterable

from tqdm import tqdm

from emface_jax.cli.models import load_parts
from emface_jax.errors import EmfaceError
from emface_jax.hiding.files import Report, anonymize_files
from emface_jax.hiding.masks import Mask
from emface_jax.inference.detector import Detector
from emface_jax.media.batch import Record, detect_files
from emface_jax.media.clips import Encoding
from emface_jax.media.crops import crop_files
from emface_jax.media.labelling import label_files

log = logging.getLogger(__name__)


def load_detector(model: str, flags: Namespace) -> Detector:
    load_parts(flags)
    names = "threshold", "min_face", "branch", "runtime", "precision", "threads"
    return Detector.load(model, **{name: vars(flags)[name] for name in names if name in flags})


def detect(flags: Namespace) -> int:
    def show(record: Record) -> None:
        with tqdm.external_write_mode():
            print(json.dumps(record), flush=True)

    records = detect_files(
        load_detector(flags.model, flags), flags.paths, flags.out, flags.overwrite
    )
    with contextlib.closing(records):
        return _take(records, show)


def crop(flags: Namespace) -> int:
    detector, counts = load_detector(flags.model, flags), []
    crops = crop_files(detector, flags.paths, flags.out, flags.size, flags.overwrite)
    status = _take(crops, lambda paths: counts.append(len(paths)))
    log.info(
        "%s from %s, under %s", _some(sum(counts), "crop"), _some(len(counts), "photo"), flags.out
    )
    return status


def label(flags: Namespace) -> int:
    detector, counts = load_detector(flags.model, flags), []
    examples = label_files(
        detector, flags.paths, flags.out, flags.format, flags.model, flags.overwrite
    )
    status = _take(examples, lambda example: counts.append(len(example.boxes)))
    log.info(
        "Model-labelled %s in %s, under %s; correct them before you train or score",
        *(_some(sum(counts), "face"), _some(len(counts), "photo"), flags.out),
    )
    return status


def anonymize(flags: Namespace) -> int:
    report = anonymize_files(
        flags.paths,
        flags.out,
        detector=None if flags.boxes else load_detector(flags.model, flags),
        threshold=flags.threshold,
        mask=Mask(flags.method, flags.shape, flags.margin),
        encoding=Encoding(flags.crf, flags.mute),
        thorough=flags.thorough,
        keep=",".join(flags.keep).split(","),
        boxes=flags.boxes,
        review=flags.review,
        overwrite=flags.overwrite,
        on_error=lambda error: log.error("%s", error),
    )
    if report.files:
        _summarise(report, flags)
    return int(bool(report.errors))


def _summarise(report: Report, flags: Namespace) -> None:
    faces = _some(sum(file.faces_hidden for file in report.files), "face")
    again = f" ({report.skipped} done already)" if report.skipped else ""
    log.info("Hid %s in %s%s, under %s", faces, _some(len(report.files), "file"), again, flags.out)
    for file in report.files:
        if file.hides_nothing:
            log.info("Nothing was hidden in %s", file.path)
    log.info("The record is %s", report.record)
    if report.review:
        log.info("The review page is %s; it shows the faces", report.review)


def _take[Result](results: Iterable[Result | EmfaceError], use: Callable[[Result], None]) -> int:
    """Use each result and show each error. Gives the exit status."""
    status = 0
    for result in results:
        if isinstance(result, EmfaceError):
            log.error("%s", result)
            status = 1
        else:
            use(result)
    return status


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
