"""Photos without people, which teach a model what is not a face."""

from pathlib import Path
from typing import NamedTuple

from emface_jax.data.examples import Example
from emface_jax.data.image_folder import FileIndex, with_file
from emface_jax.data.images import IMAGE_SUFFIXES
from emface_jax.data.wider_format import read_annotations
from emface_jax.faces import Labels

FOLDER = "backgrounds"  # inside the data folder
LOOKALIKES = "lookalikes.txt"  # inside that: boxes that a model took for faces, in WIDER's form
_HELD_OUT_EVERY = 5


class Backgrounds(NamedTuple):
    """Their boxes are lookalikes, at which crops are aimed."""

    training: list[Example]
    held_out: list[Example]  # every fifth by name, for counting false alarms


def read_backgrounds(root: Path) -> Backgrounds:
    folder = root / FOLDER
    mined = read_annotations(folder / LOOKALIKES) if (folder / LOOKALIKES).is_file() else []
    labels = {example.name: example.labels for example in mined}
    photos = sorted(
        item for item in FileIndex(folder).exact.items() if item[1].suffix.lower() in IMAGE_SUFFIXES
    )
    backgrounds = Backgrounds([], [])
    for number, (name, path) in enumerate(photos, 1):
        example = with_file(Example(name, labels.get(name, Labels.of())), path)
        if number % _HELD_OUT_EVERY == 0:
            backgrounds.held_out.append(example)
        elif not example.labels.ignore.any():  # a lookalike marked invalid is a real face
            backgrounds.training.append(example)
    return backgrounds
