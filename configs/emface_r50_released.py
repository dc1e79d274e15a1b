"""EMface as its authors released it: P6 from C5, and all three branches.

    python train.py --config=configs/emface_r50_released.py

`emface import` loads their checkpoint into this network.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.neck.p6_from": "c5", "detect.branch": 0})
