"""EMface by the paper's recipe exactly: every branch trains to the end.

    python train.py --config=configs/emface_r50_paper.py

The paper: 95.1 / 94.0 / 87.2 easy / medium / hard AP, on the dilation-3 branch.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"train.solo": 0.0})
