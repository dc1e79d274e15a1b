"""Decoded images kept on disk, for when decoding is slower than the training step."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from emface_jax.data.examples import Example
from emface_jax.storage.files import atomic_path

_MOST_MAPPED = 20_000  # Linux allows a process 65,530 mappings


class DecodedImages:
    """Examples' pixels, mapped from files so that a crop reads only its own rows.

    Opening a file takes as long as cutting a small crop. So files stay open, up to a quarter of
    the number that the process may hold.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mapped: dict[Path, np.ndarray] = {}
        self._room = min(os.sysconf("SC_OPEN_MAX") // 4, _MOST_MAPPED) if os.name == "posix" else 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the files for itself."""
        return type(self), (self._folder,)

    def pixels(self, example: Example) -> np.ndarray:
        source = example.image and example.image()
        if isinstance(source, Path) and source in self._mapped:
            return self._mapped[source]
        if not isinstance(source, Path) or not source.is_file():
            return example.pixels()
        status = source.stat()
        key = repr((str(source.absolute()), status.st_size, status.st_mtime_ns, example.size))
        path = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
        with contextlib.suppress(OSError, EOFError, ValueError):  # not there yet, or cut short
            pixels = np.asarray(np.load(path, mmap_mode="r"))
            if len(self._mapped) < self._room:
                self._mapped[source] = pixels
            return pixels
        pixels = example.pixels()
        with atomic_path(path, durable=False) as partial, partial.open("wb") as file:
            np.save(file, pixels)
        return pixels
