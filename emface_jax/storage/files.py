"""The user's cache, and files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emface_jax.errors import EmfaceError, first_line


class WriteError(EmfaceError):
    """A file could not be written."""


def cache_dir() -> Path:
    """`EMFACE_CACHE_DIR`, or the platform's cache folder."""
    import platformdirs  # kept off the path to a first detection

    return Path(os.environ.get("EMFACE_CACHE_DIR") or platformdirs.user_cache_dir("emface-jax"))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors in a block that writes `path` into ours."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"cannot write {path}: {first_line(error)}") from error


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` if the block succeeds and is removed if not.

    A `durable` file is on the disk before it gets its name, so it is whole after a power cut too.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
