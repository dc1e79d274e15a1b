"""What the benchmarks share: photos, timing and the machine's name."""

import argparse
import platform
import re
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from emface_jax.boxes import centres, clip, from_centres, sides
from emface_jax.cores import usable_cores
from emface_jax.data.datasets import DataSource
from emface_jax.data.examples import Example


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data_dir", type=Path, help="WIDER FACE (default: as for training)")
    return parser


def val_examples(data_dir: Path | None) -> list[Example]:
    return DataSource(data_dir).open("val").present


def photos(data_dir: Path | None, width: int, height: int, count: int) -> list[np.ndarray]:
    """Val images, evenly spread through the split, resized."""
    examples = val_examples(data_dir)
    return [
        cv2.resize(e.pixels(), (width, height)) for e in examples[:: len(examples) // count][:count]
    ]


def grown(boxes: np.ndarray, factor: float, shape: tuple[int, ...]) -> np.ndarray:
    """Boxes that are so many times as wide and tall, in whole pixels inside an image."""
    return clip(from_centres(centres(boxes), sides(boxes) * factor), *shape[:2]).round().astype(int)


def portraits(examples: Iterable[Example], side: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each face over 250 pixels with a tenth of its size around it, enlarged; and its box."""
    for example in examples:
        for box in example.boxes[example.usable & (sides(example.boxes)[:, 1] > 250)]:
            image = example.pixels()
            left, top, right, bottom = grown(box, 1.2, image.shape)
            scale = side / max(right - left, bottom - top)
            portrait = cv2.resize(image[top:bottom, left:right], None, fx=scale, fy=scale)
            yield portrait, (box - [left, top] * 2) * scale


def run_checks(
    description: str | None,
    checks: Sequence[Callable[..., None]],
    model: str,
    add_flags: Callable[[argparse.ArgumentParser], Any] = lambda _: None,
) -> None:
    """The command line of a script that is a list of checks, each of which takes the flags."""
    by_name = {check.__name__: check for check in checks}
    arguments = parser(description)
    arguments.add_argument("--model", default=model)
    arguments.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    add_flags(arguments)
    flags = arguments.parse_args()
    print(processor())
    for name in flags.only:
        by_name[name](flags)


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    extras = [
        flag
        for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")
        if flag in text
    ]
    return (
        f"{name[1] if name else platform.processor()}, {usable_cores()} cores, {' '.join(extras)}"
    )


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory from before exec
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 1024
    )


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def side_by_side(
    functions: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any], rounds: int = 3
) -> dict[str, float]:
    """Each function's mean milliseconds an input, in its median round. They take turns."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(0.1)  # the last one's threads stop spinning
            function(inputs[0])
            times[name].append(float(np.mean([seconds(function, x) for x in inputs])))
    return {name: 1000 * float(np.median(values)) for name, values in times.items()}


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(names: Iterable[str]) -> None:
    names = list(names)
    print()
    row(*names)
    print("|" + "---|" * len(names))
