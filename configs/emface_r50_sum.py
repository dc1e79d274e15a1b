"""EMface with its branches summed.

    python train.py --config=configs/emface_r50_sum.py

The paper: 87.1 hard AP, and 80.5, 80.2 and 78.9 on each branch alone.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.merge": "sum", "detect.branch": 0})
