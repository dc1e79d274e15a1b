"""A light EMface, at an eighth of the cost of `emface_small`, that learns from it.

    python train.py --config=configs/emface_tiny.py

docs/model-card.md gives the scores of its bundled weights.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_small",
        {
            "model.backbone.stem": "direct",
            "model.backbone.stem_width": 32,
            "model.backbone.depths": (0, 2, 2, 2, 1),
            "model.backbone.widths": (32, 48, 80, 96, 96),
            "model.neck.finest_stride": 8,
            # With no mean to subtract, the first convolution takes an image's bytes as they are.
            "model.mean": (0.0, 0.0, 0.0),
            "model.std": (128.0, 128.0, 128.0),
            "detect.anonymize_threshold": 0.25,
            "detect.pass_step": 4,
            "detect.pass_faces": (16, 192),
            "detect.last_pass_from": 0.5,
            "detect.easy_face": 5 / 3,
            "data.turned": 0.3,
            "data.tilted": 0.2,
            "data.degraded": 0.15,
            "train.steps": 9000,
            "train.backbone_weights": "",
            "train.teacher": "emface_small",
            "train.frozen": (),
            "train.landmark_weight": 3.5,
            "train.learning_rate": 3e-3,
            "train.weight_decay": 0.04,
            "train.average_decay": 0.998,
            "train.checkpoint_every": 500,
        },
    )
