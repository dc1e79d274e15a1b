"""EMface with its three branches all run at inference.

    python train.py --config=configs/emface_r50_3_branches.py

The paper: 95.0 / 94.0 / 87.2 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"detect.branch": 0})
