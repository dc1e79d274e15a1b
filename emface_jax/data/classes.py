"""Which of a dataset's classes is that of faces."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from emface_jax.errors import EmfaceError


def class_key(value: object) -> str:
    """An ID as text, the same for `1`, `1.0` and `"1"`."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", str(value).strip())


def face_class(
    used: Collection[str], names: Mapping[str, str], category: str, origin: Path
) -> str | None:
    """The face class's ID, given the IDs that a split uses and the names that it declares."""
    classes = {key: names.get(key, "") for key in (*sorted(used), *names)}
    wanted = {class_key(category).casefold()} if category else {"face", "faces"}
    for key, name in classes.items():
        if name.strip().casefold() in wanted:
            return key
    if wanted & classes.keys() or (category.isdecimal() and not names):
        return class_key(category)
    if not used or (len(used) == 1 and not category):
        return next(iter(used), None)
    listed = ", ".join(f"{key} {name}".strip() for key, name in sorted(classes.items())[:20])
    raise EmfaceError(f"{origin}: set data.category to the class of faces, among: {listed}")
