"""The one writer of commands' outputs. It replaces only what it wrote, and never an input.

A hidden ledger in each output folder lists the digests of the files that were written there. A
file that is not listed, or has been changed since, is somebody else's.
"""

import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from emface_jax.errors import EmfaceError, require_type
from emface_jax.storage.files import atomic_path, writing
from emface_jax.storage.versions import NEWEST, upgraded

LEDGER = ".emface-written.jsonl"

PathLike = str | os.PathLike[str]


def digest_of(value: object) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def real_path(path: PathLike, what: str = "--out") -> Path:
    """Where a path leads, through links and `..`, whether or not it exists yet."""
    require_type(what, path, str | os.PathLike, "a path")
    if not os.fspath(path).strip():
        raise EmfaceError(f"{what} is empty; for the current folder, give a dot")
    return Path(os.path.realpath(path))


class Job(NamedTuple):
    """What an output was made from. Digests only, since output folders get published."""

    source: str = ""  # of the input's path
    content: str = ""  # of its bytes
    settings: str = ""

    @classmethod
    def of(cls, source: Path, settings: object, content: str | None = None) -> Job:
        content = file_digest(source) if content is None else content
        return cls(digest_of(os.path.realpath(source)), content, digest_of(settings))


class Outputs:
    """Files under one folder, by their relative names. Threads may share it."""

    def __init__(
        self, folder: PathLike, inputs: Iterable[Path] = (), overwrite: bool = False
    ) -> None:
        self.folder, self._overwrite = real_path(folder), overwrite
        self._inputs: set[tuple[int, int]] = set()
        self._written: dict[str, dict[str, Job]] = defaultdict(dict)  # by name and digest
        self._by_source: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()
        self.protect(inputs)
        self._read_ledger()

    def protect(self, inputs: Iterable[Path]) -> None:
        self._inputs.update(filter(None, map(_identity, inputs)))

    def is_input(self, name: str) -> bool:
        return _identity(self.folder / name) in self._inputs

    def lists(self, path: Path) -> bool:
        """Whether an output was ever written at a path."""
        place = real_path(path.parent) / path.name
        return (
            place.is_relative_to(self.folder)
            and place.relative_to(self.folder).as_posix() in self._written
        )

    def job_of(self, name: str) -> Job | None:
        """What the file of this name was made from, if it is ours and unchanged."""
        path = self.folder / name
        if name not in self._written or path.is_symlink() or not path.is_file():
            return None
        return self._written[name].get(file_digest(path))

    def check(self, name: str, job: Job = Job()) -> None:
        """Refuse a name that may not be written."""
        path = self.folder / name
        if self.is_input(name):
            raise EmfaceError(f"writing {path} would overwrite an input; pick another --out")
        if not os.path.lexists(path) or self._overwrite:
            return
        earlier = self.job_of(name)
        if earlier is None:
            raise EmfaceError(
                f"{path} exists, and is not as emface wrote it; "
                "pick another --out, or add --overwrite"
            )
        if earlier.source != job.source and earlier.content != job.content:
            raise EmfaceError(
                f"{path} was made from another input; pick another --out, or add --overwrite"
            )

    @contextmanager
    def writing(self, name: str, job: Job = Job()) -> Iterator[Path]:
        """A hidden file to write, which gets its name if the block succeeds."""
        self.check(name, job)
        with atomic_path(self.folder / name, durable=False) as partial:
            yield partial
            self.check(name, job)
            self._note(name, file_digest(partial), job)

    def write(self, name: str, content: str | bytes, job: Job = Job()) -> None:
        with self.writing(name, job) as partial:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)

    def remove(self, name: str) -> None:
        """Delete a file, if it is ours."""
        if self.job_of(name) is not None and not self.is_input(name):
            with writing(self.folder / name):
                (self.folder / name).unlink()

    def made_from(self, job: Job) -> dict[str, Job]:
        """Our unchanged files that came from the same input, with their own jobs."""
        jobs = {name: self.job_of(name) for name in sorted(self._by_source[job.source])}
        return {name: its for name, its in jobs.items() if its and its.source == job.source}

    def _read_ledger(self) -> None:
        path = self.folder / LEDGER
        if not os.path.lexists(path):
            return
        try:
            if path.is_symlink() or not path.is_file():
                raise ValueError
            header, *lines = path.read_bytes().splitlines()
            upgraded("ledger", json.loads(header)["emface"], path)
        except (KeyError, TypeError, ValueError) as error:
            raise EmfaceError(
                f"{path} is not emface's list of its outputs; move it away"
            ) from error
        for line in lines:
            try:
                name, digest, *job = map(str, json.loads(line))
                self._remember(name, digest, Job(*job))
            except TypeError, ValueError:  # a line that a full disk cut short
                continue

    def _remember(self, name: str, digest: str, job: Job) -> None:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{name} is outside the folder")
        self._written[name][digest] = job
        self._by_source[job.source].add(name)

    def _note(self, name: str, digest: str, job: Job) -> None:
        """List a file before it gets its name, so that a crash leaves none of ours unlisted."""
        path = self.folder / LEDGER
        with self._lock:
            if self._written[name].get(digest) == job:
                return
            self._remember(name, digest, job)
            if not path.exists():
                with atomic_path(path) as partial:
                    partial.write_text(json.dumps({"emface": {"format_version": NEWEST["ledger"]}}))
            with path.open("a", encoding="utf-8") as ledger:
                ledger.write("\n" + json.dumps([name, digest, *job]))


def single_output(
    path: PathLike, inputs: Iterable[Path] = (), overwrite: bool = False
) -> tuple[Outputs, str]:
    """The writer and the name for one file."""
    real_path(path)
    if Path(path).name in ("", "..") or Path(path).is_dir():
        raise EmfaceError(f"{path} is a folder; name a file")
    return Outputs(Path(path).parent, inputs, overwrite), Path(path).name


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for two names of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
