"""Where a training step's time goes: the input pipeline, and matching and the loss.

python benchmarks/training.py [--config=emface_small]
"""

import itertools

import common
import jax
import numpy as np

from emface_jax.anchors import anchor_boxes
from emface_jax.config import load_config
from emface_jax.data.augment import Augmentation
from emface_jax.data.datasets import DataSource
from emface_jax.data.pipeline import BatchMaker, training_batches
from emface_jax.models.network import Outputs, init_variables
from emface_jax.spec import ModelSpec, parse_spec
from emface_jax.training import step
from emface_jax.training.objective import from_labels
from emface_jax.training.process import reuse_freed_memory


def main() -> None:
    reuse_freed_memory()
    parser = common.parser(__doc__)
    parser.add_argument("--config", default="emface_small")
    flags = parser.parse_args()
    examples = DataSource(flags.data_dir).open("train").present
    print(common.processor())
    common.header(["Config", "Decoding, ms", "Decoding and augmenting", "Ratio", "Crops a second"])
    batches = {}
    for name in dict.fromkeys(["emface_r50", flags.config]):
        config = load_config(name, {"train.batch_size": 12, "data.large_every": 0})
        augment, rng = Augmentation.from_config(config), np.random.default_rng(0)
        work = {
            "decode": lambda e: e.pixels(),
            "crop": lambda e, augment=augment, rng=rng: augment(e.pixels(), e.labels, rng),
        }
        t = common.side_by_side(work, examples[:: max(1, len(examples) // 100)])
        size = config.train.batch_size
        batches[name] = training_batches(BatchMaker(config, examples))
        rate = (
            30
            * size
            / common.seconds(lambda b=batches[name]: sum(1 for _ in itertools.islice(b, 30)))
        )
        common.row(name, t["decode"], t["crop"], t["crop"] / t["decode"], round(rate))

    spec, recipe = parse_spec(ModelSpec, config), parse_spec(step.Recipe, config.train)
    objective = from_labels(spec.model, recipe)
    update = step.make_step(spec.model, recipe, spec.detect.branch, objective)
    state = step.replicate(step.init_state(init_variables(spec.model, 0), recipe))
    anchors = anchor_boxes(spec.model.anchors, config.data.image_size, config.data.image_size)
    outputs = rng.normal(size=(size, len(anchors), 16)).astype(np.float32)

    @jax.jit
    @jax.grad
    def loss(outputs: jax.Array, batch: step.Arrays) -> jax.Array:
        points = outputs[..., 6:] if spec.model.head.landmarks else None
        named = Outputs(outputs[..., :4], outputs[..., 4:6], points, [])
        return sum(objective.sums(named, batch, 0, None).values())

    def whole(batch: step.Arrays) -> None:
        nonlocal state
        state = jax.block_until_ready(update(state, step.shard(batch, 1), step.controls(0, 0))[0])

    work = {"step": whole, "loss": lambda batch: loss(outputs, batch).block_until_ready()}
    t = common.side_by_side(work, list(itertools.islice(batches[flags.config], 8)), rounds=1)
    print(f"\nA step takes {t['step']:.0f} ms; matching and the loss, {t['loss'] / t['step']:.1%}")


if __name__ == "__main__":
    main()
