"""Make a model one of the package's bundled ones: its weights, its graphs and their manifest.

python tools/bundle.py emface_tiny runs/emface_tiny --photos=DIR/WIDER_train/images

The detection settings come from the config of that name, so they can be tuned after training.
"""

import argparse
import json
from pathlib import Path

from emface_jax.config import load_config
from emface_jax.deploy.int8 import calibration_photos, quantised
from emface_jax.export.raw import export_raw
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.versions import NEWEST
from emface_jax.storage.weights import load_weights, save_weights
from emface_jax.storage.zoo import BUNDLED_DIR, MANIFEST, load_model

WEIGHTS, GRAPHS = "weights.safetensors", {"float": "float.onnx", "int8": "int8.onnx"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("model", help="a run's folder, a weights file, or the name again")
    parser.add_argument("--photos", type=Path, required=True, help="to calibrate the int8 graph on")
    flags = parser.parse_args()
    folder, detect = BUNDLED_DIR / flags.name, parse_spec(ModelSpec, load_config(flags.name)).detect
    save_weights(load_model(flags.model).with_detect(**vars(detect)), folder / WEIGHTS, half=True)
    model = load_weights(folder / WEIGHTS)
    (folder / GRAPHS["float"]).write_bytes(export_raw(model, half=True))
    integers = quantised(export_raw(model), calibration_photos(flags.photos))
    (folder / GRAPHS["int8"]).write_bytes(integers)
    manifest = {"format_version": NEWEST["manifest"], "weights": WEIGHTS, "graphs": GRAPHS}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    main()
