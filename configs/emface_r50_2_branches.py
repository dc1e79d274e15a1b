"""EMface with two branches, both of which run at inference.

    python train.py --config=configs/emface_r50_2_branches.py

The paper: 94.8 / 93.8 / 87.0 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.rates": (1, 3), "detect.branch": 0})
