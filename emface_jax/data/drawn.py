"""Drawn faces among other shapes: a dataset that needs no download."""

import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from emface_jax.boxes import intersection
from emface_jax.data import wider
from emface_jax.data.examples import Example
from emface_jax.data.wider_format import format_annotations
from emface_jax.storage.files import cache_dir

SIZE = 128
SPLITS = {"train": 512, "val": 64}


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """A picture with faces and featureless ovals, and the faces' boxes."""

    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(rng.integers(low, high, 3).tolist())

    image = Image.fromarray(rng.integers(0, 160, (4, 4, 3), np.uint8)).resize((SIZE, SIZE))
    pen = ImageDraw.Draw(image)
    taken, is_face = np.zeros((0, 4), np.float32), []
    for _ in range(6):
        width = int(rng.integers(14, 44))
        height = width * 5 // 4
        x, y = rng.integers(0, [SIZE - width, SIZE - height]).tolist()
        box = np.array([x, y, x + width, y + height], np.float32)
        if intersection(box, taken).any():
            continue
        taken = np.vstack([taken, box])
        is_face.append(rng.random() < 0.7)
        pen.ellipse((x, y, x + width - 1, y + height - 1), colour(150, 256))
        eyes_and_mouth = [(0.2, 0.3, 0.4, 0.45), (0.6, 0.3, 0.8, 0.45), (0.3, 0.68, 0.7, 0.78)]
        for feature in eyes_and_mouth if is_face[-1] else []:
            corners = np.multiply(feature, [width, height] * 2) + [x, y] * 2
            pen.ellipse(corners.tolist(), colour(0, 70))
    return image, taken[is_face]


def drawn_root() -> Path:
    """The dataset's folder, in WIDER FACE's layout. It is drawn on first use."""
    root = cache_dir() / "drawn-1"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_suffix(".lock")):
        if not root.is_dir():
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                for seed, split in enumerate(SPLITS):
                    _write_split(Path(scratch, "data"), split, np.random.default_rng(seed))
                Path(scratch, "data").rename(root)
    return root


def _write_split(root: Path, split: str, rng: np.random.Generator) -> None:
    images, annotations = wider.image_folder(root, split), wider.annotation_file(root, split)
    images.mkdir(parents=True)
    annotations.parent.mkdir(exist_ok=True)
    examples = []
    for index in range(SPLITS[split]):
        image, boxes = draw_scene(rng)
        examples.append(Example(f"{split}_{index:03}.png", boxes, np.zeros(len(boxes), bool)))
        image.save(images / examples[-1].name, compress_level=1)
    annotations.write_text(format_annotations(examples), encoding="utf-8")
