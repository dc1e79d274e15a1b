"""Backbones, necks and context modules that a user's own config file adds.

A stored model holds only a part's name. Nothing is ever imported by that name: the file that
defines the part must have been run first.
"""

from collections.abc import Callable
from typing import Any

from emface_jax.errors import EmfaceError

PREFIX = "own:"

_parts: dict[str, Callable[..., Any]] = {}


def add_part(module: Callable[..., Any]) -> str:
    """Make a Flax module available, and give the value for a config's `kind` field.

    It is built as `module(mode, spec, name=...)`, with the spec of its place in the network.
    """
    kind = PREFIX + module.__name__
    _parts[kind] = module
    return kind


def is_own(kind: object) -> bool:
    return isinstance(kind, str) and kind.startswith(PREFIX)


def own_part(kind: str) -> Callable[..., Any]:
    if kind not in _parts:
        raise EmfaceError(
            f"the model has a part of its own, {kind.removeprefix(PREFIX)!r}; name the config file "
            "that adds it with --parts=FILE, or in Python load that config first"
        )
    return _parts[kind]
