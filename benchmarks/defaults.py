"""How well a model's default settings serve: thresholds, close-ups, false alarms, anonymizing.

python benchmarks/defaults.py [--model=M]
"""

import common
import cv2
import numpy as np

from emface_jax import Detector, Faces
from emface_jax.boxes import centres, clip, from_centres, intersection, iou, sides
from emface_jax.data.examples import Example
from emface_jax.evaluation.ap import nearest_faces, outcomes
from emface_jax.media.paint import hidden_regions
from emface_jax.storage.zoo import BUNDLED

PORTRAIT_MARGIN = 0.1  # around the face on each side, as a share of its size


def grown(boxes: np.ndarray, factor: float, shape: tuple[int, ...]) -> np.ndarray:
    return clip(from_centres(centres(boxes), sides(boxes) * factor), *shape[:2]).round().astype(int)


def mask(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    covered = np.zeros(shape[:2], bool)
    for left, top, right, bottom in boxes:
        covered[top:bottom, left:right] = True
    return covered


def thresholds(detector: Detector, examples: list[Example]) -> None:
    least = round(100 * detector.spec.detect.second_look) + 1  # lower ones skip the second look
    low = detector.with_threshold(least / 100)
    scores, right = [], []
    for example in examples:
        faces = low(example.pixels())
        counted, correct = outcomes(nearest_faces(faces.boxes, example.boxes), example.usable)
        scores += faces.scores[counted].tolist()
        right += correct[counted].tolist()
    total, table = sum(example.usable.sum() for example in examples), {}
    for threshold in np.arange(least, 100) / 100:
        hits = np.array(right)[np.array(scores) > threshold]
        table[threshold] = (
            2 * hits.sum() / (len(hits) + total),
            hits.sum() / max(len(hits), 1),
            hits.sum() / total,
        )
    common.header(["Threshold", "F1", "Precision", "Recall"])
    for name, value in ("best", max(table, key=table.get)), ("stored", detector.threshold):
        common.row(f"{value} ({name})", *(100 * float(share) for share in table[round(value, 2)]))


def portraits(detector: Detector, examples: list[Example]) -> None:
    found: dict[int, list[bool]] = {1200: [], 4000: []}
    for example in examples:
        for box in example.boxes[example.usable & (sides(example.boxes)[:, 1] > 250)]:
            image = example.pixels()
            left, top, right, bottom = grown(box, 1 + 2 * PORTRAIT_MARGIN, image.shape)
            for side, hits in found.items():
                scale = side / max(right - left, bottom - top)
                faces = detector(
                    cv2.resize(image[top:bottom, left:right], None, fx=scale, fy=scale)
                )
                hits.append((iou((box - [left, top] * 2) * scale, faces.boxes) >= 0.5).any())
    for side, hits in found.items():
        print(f"Portraits enlarged to {side}: {sum(hits)} of {len(hits)} found")


def false_alarms(detector: Detector, examples: list[Example]) -> None:
    rng, alarms = np.random.default_rng(0), []
    while len(alarms) < 200:
        example = examples[rng.integers(len(examples))]
        image = example.pixels()
        side = min(rng.integers(200, 400), *image.shape[:2])
        left, top = rng.integers(0, np.subtract(image.shape[1::-1], side), endpoint=True)
        if not intersection(np.array([left, top, left + side, top + side]), example.boxes).any():
            alarms.append(len(detector(image[top : top + side, left : left + side])) > 0)
    print(f"Crops of 200 to 400 pixels with no labelled face: a face in {sum(alarms)} of 200")
    noise = [
        rng.integers(0, 256, (side, side * 4 // 3, 3), np.uint8) for side in (60, 240, 480, 1200)
    ]
    blank = [np.full_like(image, level) for image in noise for level in (0, 128, 255)]
    print(f"Faces in 16 noise and blank pictures: {len(Faces.joined(detector(noise + blank)))}")


def anonymizing(detector: Detector, examples: list[Example]) -> None:
    detector = detector.with_threshold(detector.spec.detect.anonymize_threshold)
    covered, spilt, away = [], 0, 0
    for example in examples:
        image = example.pixels()
        hidden = mask(hidden_regions(detector(image).boxes, *image.shape[:2]), image.shape)
        tall = example.boxes[sides(example.boxes)[:, 1] > 20]
        parts = (hidden[y1:y2, x1:x2] for x1, y1, x2, y2 in grown(tall, 1, image.shape))
        covered += [part.mean() >= 0.9 for part in parts if part.size]
        outside = ~mask(grown(example.boxes, 2, image.shape), image.shape)
        spilt, away = spilt + (hidden & outside).sum(), away + outside.sum()
    print(
        f"Anonymizing at {detector.threshold}: {np.mean(covered):.2%} of {len(covered)} faces over "
        f"20 pixels are nine tenths covered, and {spilt / away:.2%} of the area away from faces"
    )


def main() -> None:
    checks = {check.__name__: check for check in (thresholds, portraits, false_alarms, anonymizing)}
    parser = common.parser(__doc__)
    parser.add_argument("--model", default=BUNDLED)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    flags = parser.parse_args()
    detector, examples = Detector.load(flags.model), common.val_examples(flags.data_dir)
    for name in flags.only:
        checks[name](detector, examples)


if __name__ == "__main__":
    main()
