"""The one exception that users are meant to see."""

from collections.abc import Collection


class EmfaceError(Exception):
    """A fault in the input or the surroundings. Its message is one line that names the cause."""


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a setting that is not among its choices."""
    if value not in choices:
        raise EmfaceError(f"{name} is {value!r}; choose from {', '.join(map(str, choices))}")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits in a one-line message."""
    text = getattr(error, "strerror", None) or str(error)
    return (text.strip().splitlines() or [type(error).__name__])[0][:300]
