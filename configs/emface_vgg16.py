"""EMface with VGG16, tapped at conv3_3, conv4_3, conv5_3 and the last pooling.

    python train.py --config=configs/emface_vgg16.py

The paper: 94.8 / 94.0 / 87.8 easy / medium / hard AP.
"""

from ml_collections import ConfigDict

from emface_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "emface_r50",
        {
            "model.backbone.kind": "vgg",
            "model.backbone.depths": (2, 2, 3, 3, 3),
            "model.backbone.widths": (64, 128, 256, 512, 512),
            "train.backbone_weights": "timm/vgg16.tv_in1k",
        },
    )
