"""The files that some paths stand for, and a safe name for each one's output."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from emface_jax.data.image_folder import caseless, walk_files
from emface_jax.errors import EmfaceError, first_line, require_type
from emface_jax.storage.outputs import Outputs, PathLike, real_path


class Inputs:
    """Each file once, with folders opened all the way down.

    `writers` learn to leave them alone. What those wrote inside an input folder is no input.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        writers: Sequence[Outputs] = (),
        skip: Path | None = None,
    ) -> None:
        given = (
            [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
        )
        for one in given:
            require_type("an input", one, str | os.PathLike, "a path")
        places = [Path(one) for one in given]
        self.errors: list[EmfaceError] = []  # of folders that cannot be read
        found: dict[str, Path] = {}
        for place in places:
            if not os.path.isdir(place):
                found.setdefault(os.path.abspath(place), place)
                continue
            elsewhere = [writer for writer in writers if writer.folder != real_path(place)]
            for file in walk_files(place, self._unreadable):
                if not any(writer.lists(file) for writer in elsewhere):
                    found.setdefault(os.path.abspath(file), file)
        if skip:
            found.pop(os.path.abspath(skip), None)
        if not found and not self.errors:
            raise EmfaceError(f"no files in {', '.join(map(str, places))}")
        folders = (place if os.path.isdir(place) else place.parent for place in places)
        root = self.root = Path(os.path.commonpath(list(map(os.path.abspath, folders))))
        # Each file's name relative to the inputs' common folder.
        self.names = {file: Path(os.path.relpath(file, root)).as_posix() for file in found.values()}
        for writer in writers:
            writer.protect([*self.names, *filter(None, [skip])])
        self._reserved = {caseless(name) for name in self.names.values()}
        self._stems = Counter(caseless(_stem(name)) for name in self.names.values())
        self._twins: dict[Path, int] = {}  # of names that are one where letter case is ignored
        seen: Counter[str] = Counter()
        for file, name in self.names.items():
            self._twins[file] = seen[caseless(name)]
            seen[caseless(name)] += 1

    def require_apart_from(self, outputs: Outputs) -> None:
        """Refuse, before any work, an output folder that mirrors the inputs onto themselves."""
        for name in self.names.values():
            if outputs.is_input(name):
                outputs.check(name)

    def unique_stem(self, file: Path) -> str:
        """A file's name, without its suffix unless only that tells it from another's."""
        name, twin = self.names[file], self._twins[file]
        if self._stems[caseless(_stem(name))] == 1 and caseless(_stem(name)) not in self._reserved:
            return _stem(name)
        return f"{name}.{twin + 1}" if twin else name

    def output_name(self, file: Path, suffix: str) -> str:
        """A file's own name, or one with a new suffix that is no other output's."""
        name = self.names[file]
        if PurePosixPath(name).suffix.lower() == suffix and not self._twins[file]:
            return name
        name = self.unique_stem(file) + suffix
        while caseless(name) in self._reserved:
            name += suffix
        return name

    def _unreadable(self, error: OSError) -> None:
        self.errors.append(EmfaceError(f"{error.filename}: {first_line(error)}"))


def _stem(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def require_regular(file: Path) -> None:
    """A pipe or a device would never end."""
    if file.exists() and not file.is_file():
        raise EmfaceError(f"{file}: not a regular file")


def attempt[Result](
    file: Path, work: Callable[..., Result], *arguments: Any
) -> Result | EmfaceError:
    """The result of some work on a file, or its error. No one file may end a batch."""
    try:
        return work(*arguments)
    except Exception as error:  # decoders and encoders raise every kind
        return failure(file, error)


def failure(file: Path, error: Exception) -> EmfaceError:
    """An error in one line that names the file."""
    if isinstance(error, EmfaceError) and str(file) in str(error):
        return error
    return EmfaceError(f"{file}: {error if isinstance(error, EmfaceError) else first_line(error)}")
