"""Make a run the package's bundled model: its weights, its graph and its int8 graph.

python tools/bundle.py runs/emface_small --data_dir=DIR

The detection settings come from `configs/emface_small.py`, so they can be tuned after training.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from emface_jax.config import load_config
from emface_jax.data import wider
from emface_jax.data.augment import Augmentation
from emface_jax.data.datasets import DataSource
from emface_jax.data.pipeline import training_batches
from emface_jax.export.raw import export_raw
from emface_jax.inference.graph_cache import bundled_graph_path
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.weights import Model, save_weights
from emface_jax.storage.zoo import BUNDLED, BUNDLED_WEIGHTS, load_model

CALIBRATION_CROPS = 64


class Crops(quantization.CalibrationDataReader):
    """Training crops, from which the ranges of the activations are measured."""

    def __init__(self, data_dir: Path | None) -> None:
        augmentation = Augmentation.from_config(load_config(BUNDLED))
        examples = DataSource(data_dir).open("train").present
        batches = training_batches(examples, augmentation, seed=0, batch_size=1)
        self._left = [next(batches)["image"] for _ in range(CALIBRATION_CROPS)]
        batches.close()

    def get_next(self) -> dict[str, np.ndarray] | None:
        return {"images": self._left.pop()} if self._left else None


def quantise(model: Model, crops: Crops, path: Path) -> None:
    """Convolutions take 8-bit inputs and kernels, and give floats."""
    quantization.quantize_static(
        onnx.load_from_string(export_raw(model)),
        path,
        crops,
        op_types_to_quantize=["Conv"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={
            "OpTypesToExcludeOutputQuantization": ["Conv"],
            "QuantizeBias": False,
            "CalibMovingAverage": True,
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--data_dir", type=Path)
    flags = parser.parse_args()
    model = load_model(flags.run)
    spec = ModelSpec(model.spec.model, parse_spec(ModelSpec, load_config(BUNDLED)).detect)
    terms = f"Trained on WIDER FACE. {wider.TERMS}."
    save_weights(dataclasses.replace(model, spec=spec, terms=terms), BUNDLED_WEIGHTS, half=True)
    for old in BUNDLED_WEIGHTS.parent.glob("*.onnx"):
        old.unlink()
    model = load_model(BUNDLED)
    bundled_graph_path(model).write_bytes(export_raw(model, half=True))
    quantise(model, Crops(flags.data_dir), bundled_graph_path(model, int8=True))


if __name__ == "__main__":
    main()
