"""EResFD with its top-down path cut at P4. The paper gives no AP for it.

python train.py --config=configs/eresfd_cut_p4.py
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("eresfd", {"model.neck.cut": 3})
