"""EMface with one branch, at dilation 1.

    python train.py --config=configs/emface_r50_1_branch.py

The paper: 94.6 / 93.7 / 85.5 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.rates": (1,), "detect.branch": 1})
