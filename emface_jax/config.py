"""Loading config files, and changing their fields from the command line."""

import ast
import difflib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from emface_jax.errors import EmfaceError, first_line
from emface_jax.trees import leaves

_BASE = "emface_r50"
_PACKAGE = Path(__file__).parent
# A wheel holds the configs inside the package; a clone holds them beside it.
CONFIG_DIR = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"


def config_names() -> list[str]:
    """The names of the configs that come with the package."""
    return sorted(path.stem for path in CONFIG_DIR.glob("*.py"))


def load_config(source: str | Path, changes: Mapping[str, Any] | None = None) -> ConfigDict:
    """Load a config by name or from a file, and set the dotted fields in `changes`."""
    path = CONFIG_DIR / f"{source}.py" if source in config_names() else Path(source)
    if not path.is_file():
        raise EmfaceError(f"no config {source}: give a file, or one of {', '.join(config_names())}")
    try:
        config = _run(path)
        if path.parent != CONFIG_DIR:
            _fill_in(config, _run(CONFIG_DIR / f"{_BASE}.py"))
        config.lock()
    except (AttributeError, KeyError, NameError, SyntaxError, TypeError) as error:
        raise EmfaceError(f"{path}: get_config() failed: {first_line(error)}") from error
    for name, value in (changes or {}).items():
        set_field(config, name, value)
    return config


def _run(path: Path) -> ConfigDict:
    return runpy.run_path(str(path))["get_config"]()


def _fill_in(config: ConfigDict, base: ConfigDict) -> None:
    """A user's config needs to state only the fields that it cares about."""
    with config.unlocked():
        for name, value in base.items():
            if name not in config:
                config[name] = value
            elif isinstance(value, ConfigDict):
                _fill_in(config[name], value)


def set_field(config: ConfigDict, name: str, value: Any) -> None:
    """Set a dotted field. Text is read as the type that the field has."""
    fields = dict(leaves(config.to_dict(), "."))
    if name not in fields:
        hint = "".join(f"; did you mean {n}?" for n in difflib.get_close_matches(name, fields, 1))
        raise EmfaceError(f"unknown config field {name}{hint}")
    kind = type(fields[name])
    try:
        if isinstance(value, str) and kind is not str:
            value = ast.literal_eval(value.capitalize() if kind is bool else value)
        if kind is tuple:
            value = tuple(value) if isinstance(value, list | tuple) else (value,)
        config.update_from_flattened_dict({name: value})
    except (SyntaxError, TypeError, ValueError) as error:
        raise EmfaceError(f"config field {name} takes {kind.__name__}, not {value!r}") from error
