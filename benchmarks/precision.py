"""The AP of each runtime and precision, with the same padding as JAX's.

python benchmarks/precision.py [--model=M] [--precisions float32 bfloat16 int8]
"""

import dataclasses
from collections.abc import Sequence

import common

from emface_jax import Detector, Faces
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.scoring import detect_all
from emface_jax.inference.decoding import Piece, Search
from emface_jax.inference.jax_runtime import CPU_MULTIPLE
from emface_jax.pixels import padded
from emface_jax.storage.zoo import DEFAULT_MODEL


class Padding:
    """A detector's runtime, given pieces that are padded as JAX pads them."""

    def __init__(self, detector: Detector) -> None:
        self._runtime, self._fill = detector.runtime, detector.spec.model.mean
        self.name, self.batch, self.workers = self._runtime.name, 1, self._runtime.workers

    def __call__(self, pieces: Sequence[Piece], search: Search, in_bulk: bool) -> list[Faces]:
        pieces = [x._replace(pixels=padded(x.pixels, CPU_MULTIPLE, self._fill)) for x in pieces]
        return self._runtime(pieces, search, in_bulk)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16", "int8"])
    flags = parser.parse_args()
    benchmark = open_benchmark(DataSource(flags.data_dir), "val")
    common.header([flags.model, *benchmark.subsets])
    for runtime, precision in [("jax", "float32"), *(("openvino", p) for p in flags.precisions)]:
        detector = Detector.load(flags.model, runtime=runtime, precision=precision).for_benchmark()
        detector = dataclasses.replace(detector, runtime=Padding(detector))
        curves = benchmark.curves(detect_all(detector, benchmark.dataset.present))
        common.row(detector.runtime.name, *(100 * curve.ap for curve in curves.values()))


if __name__ == "__main__":
    main()
