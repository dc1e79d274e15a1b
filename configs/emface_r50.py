"""EMface with ResNet-50, the paper's final model. Every other config starts from this one.

    python train.py --config=configs/emface_r50.py

The paper: 95.1 / 94.0 / 87.2 easy / medium / hard AP, on the dilation-3 branch.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    model = {
        "backbone": {
            "kind": "bottleneck",  # bottleneck, basic, eresnet or vgg
            "stem": "resnet",  # resnet, eresnet, or direct: one 7x7 convolution at stride 4
            "stem_width": 64,
            "depths": (3, 4, 6, 3),
            "widths": (256, 512, 1024, 2048),
        },
        "neck": {
            "kind": "fpn",  # fpn or sepfpn
            "width": 256,
            "norm": False,  # fpn: BatchNorm and ReLU in place of biases
            "upsample": "bilinear",  # bilinear or nearest
            "extra_levels": 2,  # fpn: levels above the backbone's last
            "p6_from": "p5",  # fpn: p5 or c5
            "cut": 4,  # sepfpn: the level, from 0, at which the top-down path starts afresh
            "finest_stride": 4,  # fpn: at 8, that level also answers for the anchors at stride 4
        },
        "context": {
            "kind": "rfp",  # rfp, cascade or none
            "rates": (1, 3, 5),
            "shared_kernel": True,
            "merge": "mean",  # mean, sum or concat
            "form": "released",  # released: relu(BN(W * x) + x); text: W * x + x
        },
        "head": {
            "kernel": 3,
            "shared": False,  # one head for all levels
            "max_out": True,  # three background logits on the first level
            "prior": 0.5,  # the face probability that training starts from
            "landmarks": False,  # five points on each face
        },
        "anchors": {
            "sizes": (16, 32, 64, 128, 256, 512),
            "shape": (1.3**-0.5, 1.3**0.5),  # width and height, as multiples of the size
        },
        "mean": (123.675, 116.28, 103.53),  # of RGB in 0..255
        "std": (58.395, 57.12, 57.375),
    }
    detect = {
        "branch": 3,  # the RFP's dilation rate at inference; 0 runs all branches
        "threshold": 0.5,
        "benchmark_threshold": 0.01,
        "anonymize_threshold": 0.2,
        "nms_iou": 0.4,
        "vote": False,  # a kept box is the score-weighted mean of those that it suppresses
        "protocol": "original",  # evaluate's default: pyramid, original, 640 or multiscale
        "pass_step": 4,  # each of the pyramid's passes shrinks the image by this
        "pass_fit": 640,  # until its long side is at most this
        "pass_faces": (64, 512),  # the face sizes, in its own pixels, that a middle pass keeps
        "last_pass_from": 0.0,  # a share of the largest size that the pass before it keeps
        "easy_face": 5 / 3,  # min_face is shrunk to this many times the smallest anchor
    }
    data = {
        "source": "folder",  # folder, tfds (WIDER FACE through tensorflow-datasets) or drawn
        "category": "",  # the face class's name or number, where a dataset has several classes
        "image_size": 640,
        "sampling": "paper",  # paper, or faces: crops centred on faces at scales near their own
        "min_face": 5.0,  # a face stays in a crop if both sides are longer than this
        "large_every": 0,  # every so many steps, fewer crops of twice the side; 0: never
        # The next six are shares of the crops.
        "turned": 0.0,  # by one, two or three quarter turns
        "tilted": 0.0,  # by up to 45 degrees
        "portraits": 0.0,  # of a photo cut down to little more than one face
        "degraded": 0.0,  # dark, blurred, compressed, noisy or grey
        "backgrounds": 0.0,  # from the photos without people in DIR/backgrounds
        "mosaics": 0.0,  # grids of close-ups, each from another photo
        "threads": 0,  # 0: one for each core
        "processes": 0,  # make the batches in this many processes, in place of threads
        "decoded_dir": "",  # a folder that keeps the images decoded, at 3 bytes a pixel
    }
    train = {
        "seed": 0,
        "steps": 80_000,
        "batch_size": 32,  # over all devices and hosts
        "accumulation": 1,  # each device takes its share in this many parts
        "precision": "auto",  # auto, float32 or bfloat16
        "backbone_weights": "timm/resnet50.tv_in1k",  # a Hugging Face name, a file, or ""
        "backbone_stages": 4,  # how many of a ResNet's stages take those weights
        "init_from": "",  # a model to start from instead: a name, a run's folder or a file
        "teacher": "",  # a model whose scores, boxes, landmarks and features are learnt as well
        "frozen": (),  # parts that do not train, such as "backbone/stem"
        "freeze_norm": False,  # every BatchNorm uses its stored statistics
        "loss": "multibox",  # multibox or quality
        "landmark_weight": 8.0,  # of the points' mean error, as a share of the face's size
        "background_weight": 1.0,  # of the class loss on photos without people
        "anchor_quota": 0,  # anchors that every face should get; 0: the image's average
        "optimizer": "sgd",  # sgd or adam, with L2 decay; adamw or muon, with decoupled decay
        "learning_rate": 5e-3,
        "weight_decay": 5e-4,
        "clip_norm": 0.0,  # 0: no clipping
        "average_decay": 0.0,  # of a moving average of the weights, which detection then uses
        "least_warmup_steps": 500,  # a warm-up is never shorter, however few the steps
        # The next four are fractions of the steps.
        "warmup": 0.025,  # five epochs
        "drops": (0.375, 0.75, 0.875),  # the rate falls to a tenth at each
        "cooldown": 0.0,  # a last stretch in which the rate falls linearly to 0
        "solo": 0.25,  # a last stretch that trains detect.branch alone; the paper has none
        "max_minutes": 0.0,  # save and exit after this long; 0: no limit
        "log_every": 20,
        "checkpoint_every": 2000,
        "keep_checkpoints": 3,
        "eval_every": 0,  # score val every so many steps and at the end; 0: never
    }
    return ConfigDict({"model": model, "detect": detect, "data": data, "train": train})
