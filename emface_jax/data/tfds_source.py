"""WIDER FACE through tensorflow-datasets, without TensorFlow.

The stock `wider_face` builder needs TensorFlow to prepare and normalises its boxes, so this one
stores each image's file as it is, with the boxes in pixels.
"""

import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from emface_jax.data.examples import Dataset, Example
from emface_jax.faces import Labels


class EmfaceWiderFace(tfds.core.GeneratorBasedBuilder):
    """One config for each split, so that a split is prepared only when it is needed."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ("train", "val", "test")]  # noqa: RUF012

    def __init__(self, *, read: Callable[[], Dataset], **options: Any) -> None:
        self._read = read
        super().__init__(file_format="array_record", **options)

    def _info(self) -> Any:
        features = {
            "name": tfds.features.Text(),
            "file": tfds.features.Tensor(shape=(), dtype=np.str_),  # empty if not at hand
            "boxes": tfds.features.Tensor(shape=(None, 4), dtype=np.float32),
            "ignore": tfds.features.Tensor(shape=(None,), dtype=np.bool_),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {self.builder_config.name: self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, example in enumerate(self._read().listed):
            file = Path(str(example.image())).read_bytes() if example.image else b""
            labels = {"name": example.name, "boxes": example.boxes, "ignore": example.labels.ignore}
            yield index, labels | {"file": file}


def read_tfds(root: Path, split: str, read: Callable[[], Dataset]) -> Dataset:
    """Open a split under `root/tensorflow_datasets`, preparing it from `read()` if it is absent."""
    builder = EmfaceWiderFace(read=read, config=split, data_dir=root / "tensorflow_datasets")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    source = builder.as_data_source(split=split)

    def image(index: int) -> io.BytesIO:
        return io.BytesIO(source[index]["file"])

    examples = []
    for index in range(len(source)):
        record = source[index]
        opener = functools.partial(image, index) if record["file"] else None
        boxes, ignore = record["boxes"].reshape(-1, 4), record["ignore"].astype(bool)
        examples.append(Example(record["name"].decode(), Labels(boxes, ignore), opener))
    return Dataset(str(builder.data_dir), examples)
