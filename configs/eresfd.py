"""EResFD, as in its paper.

    python train.py --config=configs/eresfd.py

The paper: 89.0 / 87.9 / 80.4 easy / medium / hard AP, with --protocol=multiscale.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_r50",
        {
            "model.backbone.kind": "eresnet",
            "model.backbone.stem": "eresnet",
            "model.backbone.stem_width": 16,
            "model.backbone.depths": (1, 3, 3, 3, 2, 2),
            "model.backbone.widths": (16,) * 6,
            "model.neck.kind": "sepfpn",
            "model.neck.width": 16,
            "model.neck.upsample": "nearest",
            "model.neck.extra_levels": 0,
            "model.context.kind": "cascade",
            "model.head.kernel": 1,
            "model.anchors.shape": (1.0, 1.25),
            "model.mean": (123.0, 117.0, 104.0),
            "model.std": (1.0, 1.0, 1.0),
            "detect.branch": 0,
            "detect.benchmark_threshold": 0.05,
            "detect.nms_iou": 0.3,
            "data.min_face": 6.0,
            "train.steps": 330_000,
            "train.backbone_weights": "",
            "train.optimizer": "adam",
            "train.learning_rate": 1e-3,
            "train.warmup": 0.0,
            "train.drops": (250 / 330, 300 / 330, 320 / 330),
        },
    )
