"""Time our detectors and their peers side by side, from an image in memory to boxes and landmarks.

python benchmarks/cpu.py --yunet=YUNET.onnx [--scrfd=SCRFD.onnx] [--ap] [--plot=docs/ap-time.png]

An AP comes from the same runtime, precision and passes as its time. Only the threshold is lower.
"""

import argparse
import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import common
import peers

from emface_jax import Detector
from emface_jax.cores import usable_cores
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.storage.zoo import BUNDLED, load_model

SIZES = (640, 480), (1024, 768), (1920, 1080)
OPENCV, OPENVINO = "YuNet, OpenCV", "YuNet, OpenVINO"
PEERS_BENCHMARK = 0.02, 0.45  # the score and the NMS overlap of their published figures

Maker = Callable[..., peers.Detect]


def makers_of(flags: argparse.Namespace) -> dict[str, Maker]:
    makers: dict[str, Maker] = {
        OPENCV: functools.partial(peers.yunet_opencv, flags.yunet, flags.threads),
        OPENVINO: functools.partial(peers.yunet_openvino, flags.yunet, flags.threads),
    }
    if flags.scrfd:
        makers["SCRFD-2.5G, OpenVINO"] = functools.partial(
            peers.scrfd_openvino, flags.scrfd, flags.threads
        )
    for model in flags.models:
        makers[Path(model).stem] = functools.partial(Detector.load, model, threads=flags.threads)
    return makers


def one_photo_peak(make: Maker, data_dir: Path | None) -> float:
    make()(common.photos(data_dir, *SIZES[-1], 1)[0])
    return common.peak_megabytes()


def compare_light(flags: argparse.Namespace) -> dict[str, float]:
    """Prints the table, and gives the times at the middle size."""
    makers = makers_of(flags)
    detectors = {name: make() for name, make in makers.items()}
    times = [common.side_by_side(detectors, common.photos(flags.data_dir, *s, 16)) for s in SIZES]
    title = "ms; speed against YuNet in OpenCV, in OpenVINO"
    common.header([title, *(f"{w}x{h}" for w, h in SIZES), "Peak MB"])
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


def score(flags: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Each detector's APs on the val images at hand."""
    benchmark = open_benchmark(DataSource(flags.data_dir), "val")
    examples, scores = benchmark.dataset.present, {}
    common.header([f"AP on {len(examples)} images", *benchmark.subsets])
    for name, make in makers_of(flags).items():
        ours = isinstance(detect := make(), Detector)
        detect = detect.for_benchmark("pyramid") if ours else make(*PEERS_BENCHMARK)
        curves = benchmark.curves({e.name: detect(e.pixels()) for e in examples})
        scores[name] = {subset: 100 * curve.ap for subset, curve in curves.items()}
        common.row(name, *scores[name].values())
    return scores


def plot(scores: dict[str, dict[str, float]], times: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for subset, axes in zip(scores[OPENCV], figure.subplots(1, 3), strict=True):
        for name, each in scores.items():
            axes.scatter(times[name], each[subset], 60, label=name)
        axes.set(title=f"{subset.capitalize()} AP", xlabel="ms at 1024x768")
        axes.margins(0.2, 0.2)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=len(scores),
        fontsize="small",
    )
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--yunet", type=Path, required=True, help="YuNet's ONNX file, for any size")
    parser.add_argument("--scrfd", type=Path, help="SCRFD-2.5G's ONNX file, with landmarks")
    parser.add_argument("--models", nargs="*", default=[*BUNDLED, "eresfd"])
    parser.add_argument("--r50", help="an emface_r50 run or weights file")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--ap", action="store_true", help="also score val")
    parser.add_argument("--plot", type=Path, help="also score val, and draw AP against time here")
    flags = parser.parse_args()
    print(f"{common.processor()}; {flags.threads} threads")
    times = compare_light(flags)
    if flags.r50:
        compare_r50(flags)
    if flags.ap or flags.plot:
        scores = score(flags)
        if flags.plot:
            plot(scores, times, flags.plot)


if __name__ == "__main__":
    main()
