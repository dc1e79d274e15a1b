"""The one exception that users are meant to see."""

from collections.abc import Collection, Hashable
from typing import Any


class EmfaceError(Exception):
    """A fault in the input or the surroundings. Its message is one line that names the cause."""


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a setting that is not among its choices."""
    if not isinstance(value, Hashable) or value not in choices:
        raise EmfaceError(f"{name} is {value!r}; choose from {', '.join(map(str, choices))}")


def require_type(name: str, value: object, kind: Any, words: str) -> None:
    """Refuse an argument of the wrong type. `words` name the right one."""
    if not isinstance(value, kind):
        raise EmfaceError(f"{name} must be {words}, not {type(value).__name__}")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits in a one-line message."""
    text = getattr(error, "strerror", None) or str(error)
    return (text.strip().splitlines() or [type(error).__name__])[0][:300]
