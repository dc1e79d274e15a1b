"""Decoded images kept on disk, for when decoding is slower than the training step."""

import contextlib
import hashlib
from pathlib import Path

import numpy as np

from emface_jax.data.examples import Example
from emface_jax.storage.files import atomic_path


def kept_pixels(example: Example, folder: Path) -> np.ndarray:
    """An example's pixels, mapped from a file so that a crop reads only its own rows."""
    source = example.image and example.image()
    if not isinstance(source, Path) or not source.is_file():
        return example.pixels()
    status = source.stat()
    key = repr((str(source.absolute()), status.st_size, status.st_mtime_ns, example.size))
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
    with contextlib.suppress(OSError, EOFError, ValueError):  # not there yet, or cut short
        return np.asarray(np.load(path, mmap_mode="r"))
    pixels = example.pixels()
    with atomic_path(path, durable=False) as partial, partial.open("wb") as file:
        np.save(file, pixels)
    return pixels
