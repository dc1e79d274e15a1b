"""The user's cache, and files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emface_jax.errors import EmfaceError, first_line


def cache_dir() -> Path:
    """`EMFACE_CACHE_DIR`, or the platform's cache folder."""
    import platformdirs  # kept off the path to a first detection

    return Path(os.environ.get("EMFACE_CACHE_DIR") or platformdirs.user_cache_dir("emface-jax"))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` if the block succeeds and is removed if not."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise EmfaceError(f"cannot write {path}: {first_line(error)}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def require_format(path: Path, version: object, newest: int) -> None:
    """Refuse a stored file from a later release."""
    if not isinstance(version, int) or version > newest:
        raise EmfaceError(
            f"{path} is in format {version}, and this release reads up to {newest}: "
            "upgrade emface-jax"
        )
