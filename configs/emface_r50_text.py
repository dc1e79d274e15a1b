"""EMface with a branch as the paper's text has it: W * x + x.

    python train.py --config=configs/emface_r50_text.py

The paper: 95.1 / 94.0 / 87.2 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("emface_r50", {"model.context.form": "text"})
