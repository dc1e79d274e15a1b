"""On an accelerator: training against eager PyTorch, and the latency of `emface_r50`.

    python benchmarks/gpu.py [--model=runs/emface_r50]
    python benchmarks/gpu.py --batch_size=2 --image_size=128 --steps=2    # a rehearsal on a CPU

The targets: twice PyTorch's images a second, and under 5 ms at 1024x768 with NMS on the device.
"""

import argparse
import dataclasses
import itertools
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the device

import common
import jax
import numpy as np
import torch
import torch_emface

from emface_jax import Detector
from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import encode
from emface_jax.config import load_config
from emface_jax.data.datasets import DataSource
from emface_jax.data.pipeline import BatchMaker, training_batches
from emface_jax.models.network import init_variables
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.storage.weights import Model
from emface_jax.storage.zoo import BUNDLED, load_model
from emface_jax.training import step
from emface_jax.training.matching import match
from emface_jax.training.objective import from_labels


def training(flags: argparse.Namespace, model: Model) -> None:
    config = load_config(
        "emface_r50", {"data.image_size": flags.image_size, "train.batch_size": flags.batch_size}
    )
    examples = DataSource(flags.data_dir).open("train").present
    source = training_batches(BatchMaker(config, examples))
    batches = list(itertools.islice(source, flags.steps))
    source.close()
    recipe = parse_spec(step.Recipe, config.train)
    update = step.make_step(model.spec.model, recipe, 0, from_labels(model.spec.model, recipe))
    state = step.replicate(step.init_state(model.variables, recipe))

    def ours(_: object) -> None:
        nonlocal state
        for batch in batches:
            state, _ = update(state, step.shard(batch, 1), step.controls(0, 1e-4))
        jax.block_until_ready(state)

    peer, matched = torch_emface.Trainer(), []
    count = sum(leaf.size for leaf in jax.tree.leaves(model.variables["params"]))
    assert count == sum(p.numel() for p in peer.network.parameters())
    anchors = anchor_boxes(model.spec.model.anchors, flags.image_size, flags.image_size)
    assign = jax.jit(jax.vmap(lambda *faces: match(anchors, *faces, 0)))
    for batch in batches:
        owner = np.asarray(assign(batch["boxes"], batch["present"], batch["ignore"]))
        targets = encode(np.take_along_axis(batch["boxes"], owner.clip(0)[..., None], 1), anchors)
        labels = (torch.tensor(x, device=peer.device) for x in (targets, owner >= 0))
        matched.append((torch.tensor(batch["image"]), *labels))

    def theirs(_: object) -> None:
        assert torch.stack([peer.step(*batch) for batch in matched]).isfinite().all()

    t = common.side_by_side({"ours": ours, "theirs": theirs}, [0], rounds=1)
    rate = {name: 1000 * flags.steps * flags.batch_size / ms for name, ms in t.items()}
    print(
        f"Training, images a second: ours {rate['ours']:.1f}, PyTorch on {peer.device} "
        f"{rate['theirs']:.1f}: {rate['ours'] / rate['theirs']:.2f}x"
    )


def latency(flags: argparse.Namespace, model: Model) -> None:
    photos = common.photos(flags.data_dir, 1024, 768, flags.steps)
    detector = Detector.load(model, runtime="jax")
    ways = {
        "emface_r50, one pass": dataclasses.replace(detector, protocol="original"),
        "emface_r50, default passes": detector,
        **{name: Detector.load(name, runtime="jax") for name in BUNDLED},
    }
    for name, ms in common.side_by_side(ways, photos).items():
        print(f"1024x768, {name}: {ms:.2f} ms, {len(ways[name](photos[0]))} faces in the first")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", help="an emface_r50 run (default: untrained weights)")
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--image_size", type=int, default=640)
    parser.add_argument("--steps", type=int, default=20)
    flags = parser.parse_args()
    spec = parse_spec(ModelSpec, load_config("emface_r50", {"model.head.prior": 0.01}))
    model = load_model(flags.model) if flags.model else Model(spec, init_variables(spec.model, 0))
    print(f"{jax.device_count()} x {jax.devices()[0].device_kind}; {common.processor()}")
    training(flags, model)
    latency(flags, model)


if __name__ == "__main__":
    main()
