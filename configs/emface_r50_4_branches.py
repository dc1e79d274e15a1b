"""EMface with four branches. The paper does not give the fourth rate; we use 7.

    python train.py --config=configs/emface_r50_4_branches.py

The paper: 95.1 / 94.1 / 87.2 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.rates": (1, 3, 5, 7), "detect.branch": 0})
