"""Finding the image files that annotations name."""

import dataclasses
import functools
import itertools
import os
import re
import unicodedata
import urllib.parse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from emface_jax.data.examples import Example


def _fail(error: OSError) -> None:
    raise error


def walk_files(folder: Path, on_error: Callable[[OSError], None] = _fail) -> Iterator[Path]:
    """The files under a folder, sorted, without hidden ones. Each linked folder is entered once."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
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
    """Give the examples their files, from the first of `folders` that holds any of them.

    Failing that, labels that name the labelling tool's own folders match by the file's name alone.
    """
    index_of = functools.cache(FileIndex)

    def by_path(folder: Path) -> list[Path | None]:
        return [index_of(folder).find(e.name) or _existing(folder / e.name) for e in examples]

    def by_file_name(folder: Path) -> list[Path | None]:
        files = {_file_name(name): path for name, path in index_of(folder).exact.items()}
        counts = Counter(map(_file_name, [*index_of(folder).exact, *(e.name for e in examples)]))
        names = (_file_name(example.name) for example in examples)
        return [files.get(name) if counts[name] == 2 else None for name in names]

    for find, folder in itertools.product((by_path, by_file_name), folders):
        if any(paths := find(folder)):
            return [
                with_file(e, path) if path else e for e, path in zip(examples, paths, strict=True)
            ]
    return examples


def _file_name(name: str) -> str:
    return caseless(re.split(r"/|\?d=", urllib.parse.unquote(name))[-1])


def with_file(example: Example, path: Path) -> Example:
    return dataclasses.replace(example, image=functools.partial(Path, path))


def _existing(path: Path) -> Path | None:
    return path if os.path.isfile(path) else None
