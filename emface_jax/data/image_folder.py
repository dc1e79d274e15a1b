"""Finding the image files that annotations name."""

import dataclasses
import functools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from emface_jax.data.examples import Example


def walk_files(folder: Path) -> Iterator[Path]:
    """The files under a folder, sorted, without hidden ones. Each linked folder is entered once."""
    seen = set()

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        fresh = real not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if fresh and not name.startswith("."))
        yield from (Path(parent, n) for n in sorted(names) if fresh and not n.startswith("."))


def caseless(name: str) -> str:
    """A name as file systems that ignore letter case compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class FileIndex:
    """A folder's files by relative name. An exact name wins over one in another letter case."""

    def __init__(self, folder: Path) -> None:
        paths = walk_files(folder) if folder.is_dir() else ()
        self.exact = {path.relative_to(folder).as_posix(): path for path in paths}
        self._caseless = {caseless(name): path for name, path in self.exact.items()}

    def find(self, name: str) -> Path | None:
        return self.exact.get(name) or self._caseless.get(caseless(name))


def attach_images(examples: list[Example], folders: Sequence[Path]) -> list[Example]:
    """Give the examples their files, from the first of `folders` that holds any of them."""
    for folder in folders:
        index = FileIndex(folder)
        paths = [index.find(e.name) or _existing(folder / e.name) for e in examples]
        if any(paths):
            return [
                with_file(e, path) if path else e for e, path in zip(examples, paths, strict=True)
            ]
    return examples


def with_file(example: Example, path: Path) -> Example:
    return dataclasses.replace(example, image=functools.partial(Path, path))


def _existing(path: Path) -> Path | None:
    return path if os.path.isfile(path) else None
