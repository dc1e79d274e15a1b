"""The input pipeline. A batch depends only on the seed and the step, so resuming is exact."""

import logging
import os
from collections.abc import Sequence

import grain
import numpy as np

from emface_jax.data.augment import Augmentation
from emface_jax.data.examples import Example
from emface_jax.errors import EmfaceError

_EPOCHS = 10**10  # not endless: Grain's length for that overflows in batches of one

log = logging.getLogger(__name__)


class _Cropper:
    """Makes crops whose labels are padded to hold the dataset's most crowded image."""

    def __init__(self, examples: Sequence[Example], augmentation: Augmentation) -> None:
        self._examples = examples
        self._augmentation = augmentation
        self._capacity = max(1, *(len(example.boxes) for example in examples))
        self._unreadable: set[int] = set()

    def __call__(self, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        example = self._examples[index]
        try:
            image, boxes, ignore = example.pixels(), example.boxes, example.ignore
        except EmfaceError as error:
            self._report(index, error)
            image = np.array([[self._augmentation.fill]], np.uint8)
            boxes, ignore = example.boxes[:0], example.ignore[:0]
        image, boxes, ignore = self._augmentation(image, boxes, ignore, rng)
        spare = self._capacity - len(boxes)
        return {
            "image": image,
            "boxes": np.pad(boxes, ((0, spare), (0, 0))),
            "ignore": np.pad(ignore, (0, spare)),
            "present": np.arange(self._capacity) < len(boxes),
        }

    def _report(self, index: int, error: EmfaceError) -> None:
        if index not in self._unreadable:
            self._unreadable.add(index)
            log.warning("%s; a blank crop takes its place", error)
        if 2 * len(self._unreadable) > len(self._examples):
            raise EmfaceError(f"most of the training images are unreadable, such as {error}")


def training_batches(
    examples: Sequence[Example],
    augmentation: Augmentation,
    *,
    seed: int,
    batch_size: int,
    start_step: int = 0,
    host: int = 0,
    hosts: int = 1,
    threads: int = 0,
) -> grain.DatasetIterator:
    """This host's share of each global batch of `batch_size`, from `start_step` on, for ever."""
    crops = grain.MapDataset.range(len(examples)).seed(seed).shuffle().repeat(_EPOCHS)
    crops = crops.random_map(_Cropper(examples, augmentation))
    batches = crops[host::hosts].batch(batch_size // hosts)[start_step:]
    threads = threads or min(os.cpu_count() or 1, 32)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    return iter(batches.to_iter_dataset(options))
