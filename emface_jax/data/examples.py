"""Labelled images, whatever form they were read from."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from emface_jax.boxes import area, sides
from emface_jax.data.images import ImageFile, load_image
from emface_jax.errors import EmfaceError
from emface_jax.faces import Labels


@dataclass(frozen=True)
class Example:
    """One image's labels. Every row of the annotation is kept, in order."""

    name: str  # with forward slashes, relative to the split's image folder
    labels: Labels
    image: Callable[[], ImageFile] | None = None  # None where the image is not at hand
    size: tuple[int, int] | None = None  # the width and height, where the labels state them

    @property
    def boxes(self) -> np.ndarray:
        return self.labels.boxes

    @property
    def usable(self) -> np.ndarray:
        return self.labels.usable

    def pixels(self) -> np.ndarray:
        assert self.image is not None
        source = self.image()
        pixels = load_image(source, self.name if hasattr(source, "read") else None)
        height, width = pixels.shape[:2]
        if self.size not in (None, (width, height)):
            raise EmfaceError(
                f"{self.name}: a viewer shows it at {(width, height)}, but its labels are for "
                f"{self.size}; was it turned or resized after labelling?"
            )
        return pixels


@dataclass(frozen=True)
class Dataset:
    """One split."""

    origin: str
    listed: list[Example]
    skipped: Counter[str] = field(default_factory=Counter)  # what the reader left out, by reason
    terms: str = ""  # of use, which weights trained on it inherit

    @property
    def has_landmarks(self) -> bool:
        points = (example.labels.landmarks for example in self.present)
        return any(p is not None and np.isfinite(p).any() for p in points)

    def digest(self) -> str:
        """Tells one dataset's names and boxes from another's, wherever they are stored."""
        digest = hashlib.sha256()
        for example in self.listed:
            digest.update(example.name.encode(errors="surrogatepass"))
            digest.update(example.boxes.tobytes() + example.labels.ignore.tobytes())
        return digest.hexdigest()[:16]

    @property
    def present(self) -> list[Example]:
        return [example for example in self.listed if example.image is not None]

    def summary(self) -> str:
        """What was read, and what was skipped and why."""
        present = self.present
        heights = np.concatenate([[], *(sides(e.boxes[e.usable])[:, 1] for e in present)])
        text = f"{self.origin}: {len(present):,} of {len(self.listed):,} images, "
        text += f"{len(heights):,} faces"
        if len(heights):
            least, median, most = np.percentile(heights, (0, 50, 100))
            text += f", {least:.0f} to {most:.0f} pixels tall (median {median:.0f})"
        skipped = self.skipped + Counter(
            {
                "images not found": len(self.listed) - len(present),
                "boxes of no size": sum(int((area(e.boxes) == 0).sum()) for e in present),
                "boxes marked invalid or crowd": sum(
                    int((e.labels.ignore & (area(e.boxes) > 0)).sum()) for e in present
                ),
            }
        )
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        return f"{text}; skipped {reasons}" if reasons else text
