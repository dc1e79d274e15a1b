"""Moving pictures of either kind: videos, and animated images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from emface_jax.errors import EmfaceError
from emface_jax.media.paint import Layer


class Frame(NamedTuple):
    """One picture of a video, as a player shows it."""

    number: int  # from 0
    time: float  # in seconds from the start
    pixels: np.ndarray  # upright RGB


@dataclass(frozen=True)
class Encoding:
    """How videos are written."""

    crf: float = 20  # H.264's quality: lower is better and larger
    mute: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.crf, int | float) or not 1 <= self.crf <= 51:
            raise EmfaceError(f"crf must be from 1 to 51, not {self.crf!r}")


Painter = Callable[[int, float, Sequence[Layer]], None]  # given a frame's number and time


class Clip(Protocol):
    suffix: str  # of what `rewrite` writes

    def frames(self) -> Iterator[Frame]: ...

    def rewrite(self, target: Path, paint: Painter, encoding: Encoding) -> None:
        """Write every frame, painted on."""
