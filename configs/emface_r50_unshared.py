"""EMface with a kernel for each branch.

    python train.py --config=configs/emface_r50_unshared.py

The paper: 95.3 / 94.3 / 87.3 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.shared_kernel": False, "detect.branch": 0})
