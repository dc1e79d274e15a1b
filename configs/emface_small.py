"""The most accurate bundled model: a small EMface with landmarks, and a recipe for a CPU.

    python train.py --config=configs/emface_small.py

docs/model-card.md gives its scores.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_r50",
        {
            "model.backbone.kind": "basic",
            "model.backbone.depths": (2, 2, 2, 1, 1),
            "model.backbone.widths": (64, 128, 256, 96, 96),
            "model.neck.width": 48,
            "model.neck.norm": True,
            "model.neck.upsample": "nearest",
            "model.neck.extra_levels": 0,
            "model.head.shared": True,
            "model.head.max_out": False,
            "model.head.prior": 0.01,
            "model.head.landmarks": True,
            "model.anchors.sizes": (12, 24, 48, 96, 192),
            "model.anchors.shape": (1.25**-0.5, 1.25**0.5),
            "detect.threshold": 0.45,
            "detect.benchmark_threshold": 0.02,
            "detect.anonymize_threshold": 0.23,
            "detect.nms_iou": 0.5,
            "detect.vote": True,
            "detect.protocol": "pyramid",
            "detect.pass_step": 2,
            "detect.pass_fit": 160,
            "detect.pass_faces": (12, 128),
            "detect.last_pass_from": 0.875,
            "detect.easy_face": 10 / 3,
            "data.image_size": 256,
            "data.sampling": "faces",
            "data.min_face": 3.0,
            "data.large_every": 4,
            "data.turned": 0.33,
            "data.tilted": 0.25,
            "data.portraits": 0.06,
            "data.degraded": 0.2,
            "data.backgrounds": 0.12,
            "data.mosaics": 0.12,
            "train.steps": 6400,
            "train.batch_size": 16,
            "train.backbone_weights": "timm/resnet18.a1_in1k",
            "train.backbone_stages": 3,
            "train.frozen": ("backbone/stem", "backbone/stage1"),
            "train.loss": "quality",
            # At 14, the landmarks' gradient is five times the scores' in the layers they share.
            "train.landmark_weight": 7.0,
            "train.background_weight": 4.0,
            "train.anchor_quota": 4,
            "train.optimizer": "muon",
            "train.learning_rate": 1.5e-3,
            "train.weight_decay": 0.06,
            "train.clip_norm": 5.0,
            "train.average_decay": 0.995,
            "train.least_warmup_steps": 100,
            "train.warmup": 0.01,
            "train.drops": (),
            "train.cooldown": 0.6,
            "train.solo": 1.0,
            "train.checkpoint_every": 250,
        },
    )
