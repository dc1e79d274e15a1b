"""The bundled model, trained further on your own data.

python train.py --config=configs/finetune.py --data_dir=DIR
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_small",
        {
            "train.init_from": "emface_small",
            "train.steps": 300,
            "train.batch_size": 8,
            "train.learning_rate": 4e-4,
            "train.warmup": 0.1,
            "train.solo": 1.0,
            "train.freeze_norm": True,
            "train.checkpoint_every": 100,
        },
    )
