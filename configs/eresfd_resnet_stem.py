"""EResFD with ResNet's stem.

    python train.py --config=configs/eresfd_resnet_stem.py

The paper: 87.5 / 86.3 / 77.6 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("eresfd", {"model.backbone.stem": "resnet"})
