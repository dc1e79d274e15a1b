"""What `anonymize` covers on val, and its speed on video beside deface's.

python benchmarks/anonymizing.py [--model=M] [--video=1080p.mp4 --deface=PATH] [--only CHECK...]
"""

import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import common
import numpy as np

from emface_jax import Detector, Faces, Mask, video_frames
from emface_jax.boxes import sides
from emface_jax.data.examples import Example
from emface_jax.hiding.anonymizer import boxes_to_hide, cautious
from emface_jax.hiding.following import follow
from emface_jax.hiding.record import Schedule
from emface_jax.media.clips import Frame
from emface_jax.media.paint import Layer
from emface_jax.overlap import overlapped
from emface_jax.pixels import turned
from emface_jax.storage.zoo import MOST_ACCURATE

WHITE = 255


def showing(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """How much of each pixel the default masks leave, from 0 to `WHITE`."""
    canvas = np.full(shape[:2], WHITE, np.uint8)
    Mask("fill", "ellipse").apply([Layer(canvas)], boxes)
    return canvas


def are_covered(canvas: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Whether nine tenths of the ellipse inside each box is under a mask's full cover."""
    covered = []
    for left, top, right, bottom in common.grown(faces, 1, canvas.shape):
        part = canvas[top:bottom, left:right]
        y, x = (np.linspace(-1, 1, 2 * side + 1)[1::2] for side in part.shape)
        covered.append(not part.size or (part[y[:, None] ** 2 + x**2 <= 1] == 0).mean() >= 0.9)
    return np.array(covered, bool)


def searched(
    flags: Namespace, examples: list[Example], quarters: int = 0, light: float = 1
) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example's canvas, from a search of its turned or darkened photo."""
    detector = cautious(Detector.load(flags.model))

    def search(example: Example) -> tuple[Example, np.ndarray]:
        pixels = turned((example.pixels() * light).astype(np.uint8), quarters)
        canvas = showing(boxes_to_hide(detector, pixels, in_bulk=True), pixels.shape)
        return example, turned(canvas, -quarters)

    return overlapped(search, examples)


def coverage(flags: Namespace) -> None:
    covered, spilt, far = [], 0, 0
    for example, canvas in searched(flags, common.val_examples(flags.data_dir)):
        covered += are_covered(canvas, example.boxes[sides(example.boxes)[:, 1] > 20]).tolist()
        outside = np.ones(canvas.shape, bool)
        for left, top, right, bottom in common.grown(example.boxes, 2, canvas.shape):
            outside[top:bottom, left:right] = False
        spilt, far = spilt + (canvas[outside] < WHITE).sum(), far + outside.sum()
    print(
        f"{np.mean(covered):.2%} of {len(covered)} faces over 20 pixels are covered, "
        f"and {spilt / far:.2%} of the area far from faces is changed"
    )


def turned_and_dark(flags: Namespace) -> None:
    large = {
        e.name: e.boxes[sides(e.boxes)[:, 1] > 40] for e in common.val_examples(flags.data_dir)
    }
    examples = [e for e in common.val_examples(flags.data_dir) if len(large[e.name])]

    def covered(quarters: int = 0, light: float = 1) -> np.ndarray:
        results = searched(flags, examples, quarters, light)
        return np.concatenate([are_covered(canvas, large[e.name]) for e, canvas in results])

    upright = covered()
    common.header([f"Of {upright.sum()} faces over 40 pixels, covered upright", "Left showing, %"])
    for quarters in 1, 2, 3:
        common.row(f"Turned by {90 * quarters}", 100 * float((~covered(quarters))[upright].mean()))
    common.row("1/24 of the light", 100 * float((~covered(light=1 / 24))[upright].mean()))


def crowds(_: Namespace) -> None:
    """Following and masking, without the network, for more and more faces."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    grid = np.array(
        [(x, y, x + 16, y + 20) for x in range(8, 1850, 40) for y in range(8, 1050, 45)]
    )

    def run(count: int) -> None:
        boxes = grid[rng.permutation(len(grid))[:count]]
        moved = (
            boxes + np.array([n, 0, n, 0]) + rng.normal(0, 0.4, boxes.shape) for n in range(25)
        )
        found = (
            (Frame(n, n / 25, pixels), False, Faces(x, np.ones(count))) for n, x in enumerate(moved)
        )
        schedule, canvas = Schedule(follow(found, 0.3)), pixels.copy()
        for number in range(25):
            Mask().apply([Layer(canvas)], schedule.boxes_at(number / 25))

    times = (
        f"{1000 * common.seconds(run, count) / 25:.1f} ms for {count}" for count in (10, 100, 1000)
    )
    print("A frame's faces take", ", ".join(times))


def video(flags: Namespace) -> None:
    if not flags.video:
        return
    frames = sum(1 for _ in video_frames(flags.video))
    with tempfile.TemporaryDirectory() as folder:
        ours = [sys.executable, "-m", "emface_jax", "anonymize", flags.video]
        theirs = [flags.deface, flags.video, "--backend=onnxrt", f"--output={folder}/deface.mp4"]
        commands = {
            "deface": theirs,
            "deface --scale=640x360": [*theirs, "--scale=640x360"],
            **{
                m: [*ours, f"--model={m}", f"--out={folder}/{n}"]
                for n, m in enumerate([flags.model, *flags.also])
            },
        }
        common.header([f"{frames} frames", "Seconds", "Frames a second"])
        for name, command in commands.items():
            seconds = common.seconds(
                lambda c=command: subprocess.run(c, capture_output=True, check=True)
            )
            common.row(name, seconds, frames / seconds)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--video")
    parser.add_argument("--deface", default="deface", help="its program")
    parser.add_argument("--also", nargs="*", default=[], help="more models to time on the video")


if __name__ == "__main__":
    common.run_checks(__doc__, [coverage, turned_and_dark, crowds, video], MOST_ACCURATE, add_flags)
