"""EMface's baseline, with no RFP.

    python train.py --config=configs/emface_r50_no_rfp.py

The paper: 94.6 / 93.6 / 85.2 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.kind": "none", "detect.branch": 0})
