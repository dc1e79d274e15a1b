"""A tiny EMface on drawn faces: a check of the whole path that needs no download.

    python train.py --config=configs/smoke.py

It should end above 0.9 AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_small",
        {
            "model.backbone.stem_width": 16,
            "model.backbone.depths": (1, 1, 1),
            "model.backbone.widths": (16, 24, 32),
            "model.neck.width": 16,
            "model.anchors.sizes": (12, 24, 48),
            "detect.protocol": "original",
            "detect.threshold": 0.5,
            "data.source": "drawn",
            "data.image_size": 96,
            "data.large_every": 0,
            "data.turned": 0.0,
            "data.tilted": 0.0,
            "data.degraded": 0.0,
            "data.backgrounds": 0.0,
            "data.mosaics": 0.0,
            "train.steps": 300,
            "train.backbone_weights": "",
            "train.frozen": (),
            "train.optimizer": "adamw",
            "train.learning_rate": 5e-3,
            "train.least_warmup_steps": 5,
            "train.solo": 0.5,
            "train.checkpoint_every": 1000,
            "train.eval_every": 300,
        },
    )
