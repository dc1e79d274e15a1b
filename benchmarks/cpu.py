"""Time our detectors and their peers side by side, from an image in memory to boxes.

python benchmarks/cpu.py --yunet=YUNET.onnx [--r50=runs/emface_r50] [--plot=docs/ap-time.png]
"""

import argparse
import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import common
import peers

from emface_jax import Detector
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.storage.zoo import load_model

SIZES = (640, 480), (1024, 768), (1920, 1080)
OPENCV, OPENVINO = "YuNet, OpenCV", "YuNet, OpenVINO"

Maker = Callable[[], peers.Detect]


def one_photo_peak(make: Maker, data_dir: Path | None) -> float:
    make()(common.photos(data_dir, *SIZES[-1], 1)[0])
    return common.peak_megabytes()


def compare_light(flags: argparse.Namespace) -> dict[str, float]:
    """Prints the table, and gives the times at the middle size."""
    makers: dict[str, Maker] = {
        OPENCV: functools.partial(peers.yunet_opencv, flags.yunet, flags.threads),
        OPENVINO: functools.partial(peers.yunet_openvino, flags.yunet, flags.threads),
        "eresfd": functools.partial(Detector.load, flags.eresfd, threads=flags.threads),
        "emface_small": functools.partial(Detector.load, threads=flags.threads),
    }
    detectors = {name: make() for name, make in makers.items()}
    times = [common.side_by_side(detectors, common.photos(flags.data_dir, *s, 16)) for s in SIZES]
    common.header(
        [
            "ms; speed against YuNet in OpenCV, in OpenVINO",
            *(f"{w}x{h}" for w, h in SIZES),
            "Peak MB",
        ]
    )
    for name, make in makers.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(one_photo_peak, make, flags.data_dir).result()
        cells = (
            f"{t[name]:.1f}; {t[OPENCV] / t[name]:.2f}x, {t[OPENVINO] / t[name]:.2f}x"
            for t in times
        )
        runtime = getattr(detectors[name], "runtime", None)
        common.row(f"{name}, {runtime.name}" if runtime else name, *cells, round(peak))
    return times[1]


def compare_r50(flags: argparse.Namespace) -> None:
    model = load_model(flags.r50)
    detectors = {
        "ours": Detector.load(model, threads=flags.threads),
        "plain": peers.unfolded(model, flags.threads),
    }
    common.header(["emface_r50, ms", "Detector", "Unfolded, three branches, ONNX Runtime", "Ratio"])
    for width, height in SIZES[:2]:
        t = common.side_by_side(detectors, common.photos(flags.data_dir, width, height, 2))
        common.row(f"{width}x{height}", round(t["ours"]), round(t["plain"]), t["plain"] / t["ours"])


def plot(flags: argparse.Namespace, times: dict[str, float]) -> None:
    """Score each detector on the val images at hand, and draw AP against time."""
    from matplotlib.figure import Figure

    benchmark = open_benchmark(DataSource(flags.data_dir), "val")
    examples = benchmark.dataset.present
    detectors = {
        OPENCV: peers.yunet_opencv(flags.yunet, flags.threads, 0.02, 0.45),
        "eresfd": Detector.load(flags.eresfd).for_benchmark("pyramid"),
        "emface_small": Detector.load().for_benchmark("pyramid"),
    }
    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = dict(zip(benchmark.subsets, figure.subplots(1, 3), strict=True))
    common.header([f"AP on {len(examples)} images", *panels])
    for name, detect in detectors.items():
        curves = benchmark.curves({e.name: detect(e.pixels()) for e in examples})
        common.row(name, *(100 * curve.ap for curve in curves.values()))
        for subset, axes in panels.items():
            axes.scatter(times[name], 100 * curves[subset].ap, 60, label=name)
    for subset, axes in panels.items():
        axes.set(title=f"{subset.capitalize()} AP", xlabel="ms at 1024x768")
        axes.margins(0.2, 0.2)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
    panels["hard"].legend(loc="lower right")
    figure.savefig(flags.plot, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--yunet", type=Path, required=True, help="YuNet's ONNX file, for any size")
    parser.add_argument("--eresfd", default="eresfd")
    parser.add_argument("--r50", help="an emface_r50 run or weights file")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path, help="also score val, and draw AP against time here")
    flags = parser.parse_args()
    print(f"{common.processor()}; {flags.threads} threads")
    times = compare_light(flags)
    if flags.r50:
        compare_r50(flags)
    if flags.plot:
        plot(flags, times)


if __name__ == "__main__":
    main()
