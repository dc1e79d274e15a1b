"""The files that some paths stand for, and a safe name for each one's output."""

import os
from collections.abc import Sequence
from pathlib import Path

from emface_jax.data.image_folder import caseless, walk_files
from emface_jax.errors import EmfaceError


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once, with folders opened all the way down."""
    files: dict[str, Path] = {}
    for path in paths:
        for file in walk_files(path) if path.is_dir() else [path]:
            files.setdefault(os.path.abspath(file), file)
    if not files:
        raise EmfaceError(f"no files in {', '.join(map(str, paths))}")
    return list(files.values())


class Outputs:
    """Names under `out` that mirror the inputs' folders, and are neither inputs nor each other."""

    def __init__(self, paths: Sequence[Path], files: Sequence[Path], out: Path) -> None:
        folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]
        self._root, self._out = os.path.commonpath(folders), out
        self._inputs = {_identity(file) for file in files} - {None}
        self._reserved = {caseless(str(self._mirror(file))) for file in files}
        self._taken: set[str] = set()
        for file in files:
            self._refuse_input(self._mirror(file))

    def claim(self, file: Path, suffix: str) -> Path:
        """A file's output. A new suffix replaces the old one, or follows it if need be."""
        path = self._mirror(file)
        if path.suffix.lower() != suffix or caseless(str(path)) in self._taken:
            own, path = path, path.with_suffix(suffix)
            while caseless(str(path)) in self._reserved or _identity(path) in self._inputs:
                own = path = Path(f"{own}{suffix}")
        self._reserved.add(caseless(str(path)))
        self._taken.add(caseless(str(path)))
        return path

    def _mirror(self, file: Path) -> Path:
        return self._out / os.path.relpath(file, self._root)

    def _refuse_input(self, path: Path) -> None:
        if _identity(path) in self._inputs:
            raise EmfaceError(f"writing {path} would overwrite an input; pick an --out elsewhere")


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for two names of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
