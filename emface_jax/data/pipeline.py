"""The input pipeline. A batch depends only on the seed and the step, so resuming is exact."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import grain
import numpy as np
from ml_collections import ConfigDict

from emface_jax.cores import usable_cores
from emface_jax.data.augment import Augmentation
from emface_jax.data.decoded import DecodedImages
from emface_jax.data.examples import Example
from emface_jax.data.mosaics import LEAST_CAPACITY, Mosaics
from emface_jax.errors import EmfaceError
from emface_jax.faces import LANDMARKS, Labels
from emface_jax.storage.files import WriteError

Batch = dict[str, np.ndarray]

_LARGE_CROP_AREA = 4  # a large crop has twice the side, so a batch holds a quarter as many
_EPOCHS, _STEPS = 10**10, 10**10  # as good as endless, without overflowing Grain's lengths
_MOST_THREADS = 32
_CROWD_POWER = 0.3  # in `faces` sampling, an image's turns in an epoch are its faces to this power

log = logging.getLogger(__name__)


def is_large_step(data: ConfigDict, step: int) -> bool:
    """Whether the update that follows `step` finished ones takes large crops."""
    return bool(data.large_every) and (step + 1) % data.large_every == 0


class BatchMaker:
    """Makes one host's share of a step's batch. Labels are padded to the most crowded image."""

    def __init__(
        self,
        config: ConfigDict,
        examples: Sequence[Example],
        backgrounds: Sequence[Example] = (),
        host: int = 0,
        hosts: int = 1,
        devices: int = 1,
    ) -> None:
        self.data, self._train = config.data, config.train
        self._landmarks = config.model.head.landmarks
        self._augmentation = Augmentation.from_config(config)
        self._examples, self._backgrounds = examples, backgrounds
        self._host, self._hosts = host, hosts
        self._parts = devices * config.train.accumulation  # a batch must divide into these
        power = _CROWD_POWER if config.data.sampling == "faces" else 0
        turns = [max(1, round(int(example.usable.sum()) ** power)) for example in examples]
        epoch = grain.MapDataset.source(np.repeat(range(len(examples)), turns).tolist())
        self._order = epoch.seed(config.train.seed).shuffle().repeat(_EPOCHS)
        self._capacity = max(1, *(len(example.boxes) for example in examples))
        self._mosaics = None
        if config.data.mosaics:
            self._capacity = max(self._capacity, LEAST_CAPACITY)
            self._mosaics = Mosaics(examples, self._capacity)
        folder = config.data.decoded_dir
        self._decoded = DecodedImages(Path(folder)) if folder else None
        self._unreadable: set[str] = set()

    def __call__(self, step: int) -> Batch:
        augment, count = self._augmentation, self._train.batch_size
        first = step * count
        if is_large_step(self.data, step):
            augment = dataclasses.replace(augment, size=2 * augment.size)
            count = self._parts * math.ceil(count / self._parts / _LARGE_CROP_AREA)
        places = range(first + self._host, first + count, self._hosts)
        batch = self._blank(len(places), augment.size)
        for row, place in enumerate(places):
            rng = np.random.default_rng([self._train.seed, place])
            if self._backgrounds and rng.random() < self.data.backgrounds:
                batch["image"][row], batch["background"][row] = self._background(augment, rng), True
                continue
            if self._mosaics and rng.random() < self.data.mosaics:
                batch["image"][row], labels = self._mosaics(augment, self._read, rng)
            else:
                example = self._examples[self._order[place]]
                batch["image"][row], labels = augment(*self._read(example), rng)
            filled = row, slice(len(labels))
            batch["boxes"][filled], batch["ignore"][filled] = labels.boxes, labels.ignore
            batch["present"][filled] = True
            if self._landmarks:
                batch["landmarks"][filled] = (
                    np.nan if labels.landmarks is None else labels.landmarks
                )
        return batch

    def _blank(self, count: int, size: int) -> Batch:
        faces = count, self._capacity
        batch: Batch = {
            "image": np.empty((count, size, size, 3), np.uint8),
            "background": np.zeros(count, bool),
            "boxes": np.zeros((*faces, 4), np.float32),
            "present": np.zeros(faces, bool),
            "ignore": np.zeros(faces, bool),
        }
        if self._landmarks:
            batch["landmarks"] = np.zeros((*faces, LANDMARKS, 2), np.float32)
        return batch

    def _background(self, augment: Augmentation, rng: np.random.Generator) -> np.ndarray:
        """A crop aimed at one of a photo's lookalikes, or at a box drawn by chance."""
        photo = self._backgrounds[int(rng.integers(len(self._backgrounds)))]
        if not len(photo.boxes):  # a second draw makes photos with lookalikes about twice as common
            photo = self._backgrounds[int(rng.integers(len(self._backgrounds)))]
        image, lookalikes = self._read(photo)
        side = min(image.shape[:2]) * rng.uniform(0.05, 0.8)
        corner = rng.random(2) * np.subtract(image.shape[1::-1], side)
        aims = Labels.of([*lookalikes.boxes, [*corner, *(corner + side)]])
        return augment(image, aims, rng)[0]

    def _read(self, example: Example) -> tuple[np.ndarray, Labels]:
        try:
            pixels = self._decoded.pixels(example) if self._decoded else example.pixels()
            return pixels, example.labels
        except WriteError:
            raise
        except EmfaceError as error:
            if example.name not in self._unreadable:
                self._unreadable.add(example.name)
                log.warning("%s; a blank crop takes its place", error)
            if 2 * len(self._unreadable) > len(self._examples) + len(self._backgrounds):
                raise EmfaceError(
                    f"most of the training images are unreadable, such as {error}"
                ) from error
            return np.array([[self._augmentation.fill]], np.uint8), Labels.of()


def training_batches(make: BatchMaker, start_step: int = 0) -> grain.DatasetIterator:
    """The batches from `start_step` on, for ever, made ahead in threads or in processes."""
    batches = grain.MapDataset.range(start_step, _STEPS).map(make)
    if make.data.processes:
        inline = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        workers = grain.MultiprocessingOptions(make.data.processes, per_worker_buffer_size=2)
        return iter(batches.to_iter_dataset(inline).mp_prefetch(workers, _use_one_thread))
    threads = make.data.threads or min(usable_cores(), _MOST_THREADS)
    return iter(batches.to_iter_dataset(grain.ReadOptions(threads, threads + 1)))


def _use_one_thread(_worker: int, _workers: int) -> None:
    cv2.setNumThreads(0)
