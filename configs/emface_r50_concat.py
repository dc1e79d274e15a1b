"""EMface with its branches concatenated and mixed by a 1x1 convolution.

    python train.py --config=configs/emface_r50_concat.py

The paper: 95.1 / 94.2 / 87.1 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.merge": "concat", "detect.branch": 0})
