"""`emface detect` and `emface anonymize`."""

import contextlib
import functools
import json
import logging
from argparse import Namespace
from collections.abc import Callable

from tqdm import tqdm

from emface_jax.errors import EmfaceError
from emface_jax.inference.detector import Detector
from emface_jax.media.batch import Painter, Record, process
from emface_jax.media.paint import draw_boxes, hide

log = logging.getLogger(__name__)


def load_detector(model: str, flags: Namespace) -> Detector:
    options = {name: vars(flags)[name] for name in ("branch", "runtime", "precision", "threads")}
    return Detector.load(model, threshold=vars(flags).get("threshold"), **options)


def detect(flags: Namespace) -> int:
    def show(record: Record) -> None:
        with tqdm.external_write_mode():
            print(json.dumps(record), flush=True)

    painter = flags.out and Painter(flags.out, draw_boxes)
    return _run(load_detector(flags.model, flags), flags, painter, show)


def anonymize(flags: Namespace) -> int:
    detector = load_detector(flags.model, flags)
    if flags.threshold is None:
        detector = detector.with_threshold(detector.spec.detect.anonymize_threshold)
    paint = functools.partial(hide, method=flags.method, margin=flags.margin)
    counts: list[int] = []
    painter = Painter(flags.out, paint, bridge_blinks=True)
    status = _run(detector, flags, painter, lambda record: counts.append(len(record["scores"])))
    log.info("Hid %d faces in %d photos and frames, under %s", sum(counts), len(counts), flags.out)
    return status


def _run(
    detector: Detector, flags: Namespace, painter: Painter | None, take: Callable[[Record], None]
) -> int:
    status = 0
    with contextlib.closing(process(detector, flags.paths, painter)) as results:
        for result in results:
            if isinstance(result, EmfaceError):
                log.error("%s", result)
                status = 1
            else:
                take(result)
    return status
