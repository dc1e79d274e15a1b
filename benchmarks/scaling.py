"""Start-up, new shapes, and time and memory at ten times the usual input.

python benchmarks/scaling.py [--model=M]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import common
import numpy as np
import psutil
from PIL import Image

from emface_jax import Detector, Faces
from emface_jax.data.examples import Example
from emface_jax.data.wider_format import format_annotations
from emface_jax.evaluation.predictions import format_prediction
from emface_jax.faces import Labels
from emface_jax.storage.zoo import DEFAULT_MODEL

EMFACE = [sys.executable, "-m", "emface_jax"]


def measure(*command: object) -> tuple[float, int]:
    """A process's seconds and peak megabytes."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0, command
    return time.perf_counter() - began, peak >> 20


def start_up(model: str, photo: np.ndarray, folder: Path) -> None:
    Image.fromarray(photo).save(folder / "one.jpg")
    commands = {
        "emface detect, one photo": [*EMFACE, "detect", folder / "one.jpg", f"--model={model}"],
        "import jax, flax": [sys.executable, "-c", "import jax, flax"],
    }
    times = common.side_by_side(
        {k: lambda _, c=c: measure(*c) for k, c in commands.items()}, [0], 5
    )
    print("; ".join(f"{name}: {value:.0f} ms" for name, value in times.items()))


def new_shapes(model: str, photo: np.ndarray) -> None:
    detector, rng, memory, pauses = Detector.load(model), np.random.default_rng(0), [], []
    for index in range(1, 1001):
        image = np.ascontiguousarray(photo[: rng.integers(200, 768), : rng.integers(200, 1024)])
        first = common.seconds(detector, image)
        if index % 10 == 0:
            pauses.append(1000 * (first - common.seconds(detector, image)))
        if index % 250 == 0 or index == 100:
            memory.append(f"{psutil.Process().memory_info().rss >> 20} MB after {index}")
    print(
        f"A new shape adds {np.median(pauses):.0f} ms (at most {max(pauses):.0f})",
        *memory,
        sep="; ",
    )


def mosaic(photos: list[np.ndarray], megapixels: int, path: Path) -> Path:
    columns = round(megapixels * 1e6 / 4 / (photos[0].size / 3))
    rows = [[photos[(4 * x + y) % len(photos)] for x in range(columns)] for y in range(4)]
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(
        path := path.with_suffix(".jpg")
    )
    return path


def album(photos: list[np.ndarray], count: int, path: Path) -> Path:
    path.mkdir()
    for index in range(count):
        Image.fromarray(photos[index % len(photos)]).save(path / f"{index}.jpg")
    return path


def video(photos: list[np.ndarray], count: int, path: Path) -> Path:
    with av.open(str(path := path.with_suffix(".mp4")), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"}, width=640, height=480)
        for index in range(count):
            pixels = np.ascontiguousarray(photos[0][:480, index % 300 :][:, :640])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return path


def labels(_: list[np.ndarray], count: int, path: Path) -> Path:
    corners = np.random.default_rng(0).integers(0, 1000, (count // 20, 20, 2))
    boxes = {f"{i}.jpg": np.hstack([c, c + 30.0]) for i, c in enumerate(corners)}
    path.mkdir()
    for name, each in boxes.items():
        text = format_prediction(name, Faces(each + 2, np.linspace(1, 0, 20)))
        (path / name).with_suffix(".txt").write_text(text)
    (path / "val.txt").write_text(
        format_annotations(Example(k, Labels.of(v)) for k, v in boxes.items())
    )
    return path


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    flags = parser.parse_args()
    photos, model = common.photos(flags.data_dir, 1024, 768, 12), f"--model={flags.model}"
    print(common.processor())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if flags.model == DEFAULT_MODEL:
            os.environ["EMFACE_CACHE_DIR"] = str(folder / "empty cache")
        start_up(flags.model, photos[0], folder)
        new_shapes(flags.model, photos[0])
        common.header(["Command", "Input", "Seconds", "Peak MB", "Ten times: seconds", "Peak MB"])
        for make, usual, unit, command in [
            (mosaic, 10, "megapixels", ["detect", "{}", model]),
            (album, 30, "photos", ["detect", "{}", model]),
            (video, 50, "frames", ["anonymize", "{}", model, "--out={}.out"]),
            (labels, 40_000, "boxes", ["evaluate", "--predictions={}", "--data_dir={}"]),
        ]:
            results = []
            for amount in usual, 10 * usual:
                path = make(photos, amount, folder / f"{unit}{amount}")
                results += measure(*EMFACE, *(word.format(path) for word in command))
            common.row(command[0], f"{usual:,} {unit}", *results)


if __name__ == "__main__":
    main()
