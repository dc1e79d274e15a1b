"""Drawn faces among other shapes: a dataset that needs no download."""

import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from emface_jax.boxes import intersection, sides
from emface_jax.data import retinaface, wider
from emface_jax.data.examples import Example
from emface_jax.data.wider_format import format_annotations
from emface_jax.faces import Labels
from emface_jax.storage.files import cache_dir, write_atomically

SIZE = 128
SPLITS = {"train": 512, "val": 64}
_LANDMARKS = np.array([(0.3, 0.375), (0.7, 0.375), (0.5, 0.55), (0.3, 0.73), (0.7, 0.73)])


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
    root = cache_dir() / "drawn-2"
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
    examples, with_points = [], []
    for index in range(SPLITS[split]):
        image, boxes = draw_scene(rng)
        examples.append(Example(f"{split}_{index:03}.png", Labels.of(boxes)))
        points = boxes[:, None, :2] + _LANDMARKS * sides(boxes)[:, None]
        with_points.append(Example(examples[-1].name, Labels.of(boxes).replace(landmarks=points)))
        image.save(images / examples[-1].name, compress_level=1)
    annotations.write_text(format_annotations(examples), encoding="utf-8")
    write_atomically(retinaface.label_file(root, split), retinaface.format_labels(with_points))
