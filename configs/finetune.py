"""`emface_small`, trained further on your own data.

python train.py --config=configs/finetune.py --data_dir=DIR
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_small",
        {
            "data.mosaics": 0.0,
            "train.init_from": "emface_small",
            "train.steps": 300,
            "train.batch_size": 8,
            "train.learning_rate": 4e-4,
            "train.frozen": ("backbone/stem", "backbone/stage1/block0"),
            "train.weight_decay": 0.02,
            "train.least_warmup_steps": 20,
            "train.warmup": 0.1,
            "train.freeze_norm": True,
            "train.checkpoint_every": 100,
        },
    )
