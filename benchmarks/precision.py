"""The AP of each runtime and precision, with the same padding as JAX's.

python benchmarks/precision.py [--model=M] [--precisions float32 bfloat16 int8]
"""

import common

from emface_jax import Detector
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.scoring import detect_all
from emface_jax.inference.jax_runtime import BUCKET
from emface_jax.storage.zoo import BUNDLED


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", default=BUNDLED)
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16", "int8"])
    flags = parser.parse_args()
    benchmark = open_benchmark(DataSource(flags.data_dir), "val")
    common.header([flags.model, *benchmark.subsets])
    for runtime, precision in [("jax", "float32"), *(("openvino", p) for p in flags.precisions)]:
        detector = Detector.load(flags.model, runtime=runtime, precision=precision).for_benchmark()
        detector.runtime.multiple = BUCKET
        curves = benchmark.curves(detect_all(detector, benchmark.dataset.present))
        common.row(detector.runtime.name, *(100 * curve.ap for curve in curves.values()))


if __name__ == "__main__":
    main()
