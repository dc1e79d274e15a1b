"""EMface with ResNet-18, which the paper does not try.

python train.py --config=configs/emface_r18.py
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_r50",
        {
            "model.backbone.kind": "basic",
            "model.backbone.depths": (2, 2, 2, 2),
            "model.backbone.widths": (64, 128, 256, 512),
            "train.backbone_weights": "timm/resnet18.a1_in1k",
        },
    )
