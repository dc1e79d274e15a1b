"""What to say when a small install lacks a package."""

from collections.abc import Iterator
from contextlib import contextmanager

from emface_jax.errors import EmfaceError

_INSTALLS = {
    "video": "pip install --group video",
    "everything": "pip install .",
}


@contextmanager
def needing(install: str, purpose: str) -> Iterator[None]:
    """Turn a missing package inside the block into one line that says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise EmfaceError(
            f"{purpose} needs {error.name}, which is not installed; "
            f"in a clone of emface-jax, run: {_INSTALLS[install]}"
        ) from error
