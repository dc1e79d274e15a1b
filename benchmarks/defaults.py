"""How well a model's default settings serve: thresholds, close-ups, false alarms, turns, landmarks.

python benchmarks/defaults.py [--model=M] [--only CHECK...]

`landmarks` reads DIR/wflw_val_landmarks.json, and `groups` reads DIR/demographics_val.csv.
"""

import csv
import itertools
import json
from argparse import Namespace

import common
import numpy as np

from emface_jax import Detector, Faces
from emface_jax.boxes import iou, sides
from emface_jax.data.backgrounds import read_backgrounds
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.benchmark import open_benchmark
from emface_jax.evaluation.matches import FOUND_ERROR, Matches, landmark_errors
from emface_jax.evaluation.scoring import detect_all
from emface_jax.pixels import turned
from emface_jax.storage.zoo import DEFAULT_MODEL

WANTED_RECALL = 0.66
BANDS = (10, 20, 40, np.inf)  # of faces' heights


def thresholds(flags: Namespace) -> None:
    """With the share of the held-out photos without people in which a face is seen."""
    detector, examples = Detector.load(flags.model), common.val_examples(flags.data_dir)
    low, steps = detector.with_threshold(0.2), np.arange(20, 100) / 100
    precision, recall = Matches.of(detect_all(low, examples), examples).precision_recall(steps)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-9)
    photos = read_backgrounds(DataSource(flags.data_dir).root).held_out
    surest = np.array([faces.scores.max(initial=0) for faces in detect_all(low, photos).values()])
    common.header(["Threshold", "F1", "Precision", "Recall", f"Of {len(photos)} backgrounds"])
    for name, index in {
        "stored": np.abs(steps - detector.threshold).argmin(),
        "best F1": f1.argmax(),
        f"the highest with a recall of {WANTED_RECALL}": np.flatnonzero(
            recall >= WANTED_RECALL
        ).max(initial=0),
    }.items():
        shares = (100 * float(values[index]) for values in (f1, precision, recall))
        common.row(f"{steps[index]} ({name})", *shares, int((surest > steps[index]).sum()))


def portraits(flags: Namespace) -> None:
    detector, examples = Detector.load(flags.model), common.val_examples(flags.data_dir)
    for side in 1200, 4000:
        hits = [
            (iou(box, detector(x).boxes) >= 0.5).any()
            for x, box in common.portraits(examples, side)
        ]
        print(f"Portraits enlarged to {side}: {sum(hits)} of {len(hits)} found")


def blanks(flags: Namespace) -> None:
    rng, sizes = np.random.default_rng(0), (60, 240, 480, 1200)
    noise = [rng.integers(0, 256, (side, side * 4 // 3, 3), np.uint8) for side in sizes]
    blank = [np.full_like(image, level) for image in noise for level in (0, 128, 255)]
    found = Faces.joined(Detector.load(flags.model)(noise + blank))
    print(f"Faces in 16 noise and blank pictures: {len(found)}")


def turns(flags: Namespace) -> None:
    detector = Detector.load(flags.model).for_benchmark()
    benchmark = open_benchmark(DataSource(flags.data_dir), "val")
    common.header(["Turned by", *benchmark.subsets])
    for quarters in range(4):
        examples, found = benchmark.dataset.present, {}
        for example, photo, faces in detector.stream(
            examples, lambda e, q=quarters: detector.read(turned(e.pixels(), q))
        ):
            found[example.name] = faces.turned(-quarters, *photo.shape)
        common.row(90 * quarters, *(100 * curve.ap for curve in benchmark.curves(found).values()))


def landmarks(flags: Namespace) -> None:
    truth = json.loads((DataSource(flags.data_dir).root / "wflw_val_landmarks.json").read_text())
    examples = [example for example in common.val_examples(flags.data_dir) if example.name in truth]
    found = detect_all(Detector.load(flags.model), examples)
    errors = np.concatenate(
        [landmark_errors(x.landmarks, np.array(truth[k])) for k, x in found.items()]
    )
    near = errors[errors < FOUND_ERROR]
    print(f"Landmarks: {len(near)} of {len(errors)} found, with a mean error of {near.mean():.3f}")


def groups(flags: Namespace) -> None:
    """Recall by perceived gender, age and skin tone, within bands of size, with the counts."""
    with (DataSource(flags.data_dir).root / "demographics_val.csv").open(newline="") as file:
        rows = {
            (x["file"].removeprefix("images/"), int(x["face"])): x for x in csv.DictReader(file)
        }
    names = {name for name, _ in rows}
    examples = [example for example in common.val_examples(flags.data_dir) if example.name in names]
    scores = Matches.of(detect_all(Detector.load(flags.model), examples), examples).face_scores
    faces = [
        (rows[e.name, index], sides(e.boxes[index])[1], np.isfinite(each[index]))
        for e, each in zip(examples, scores, strict=True)
        for index in np.flatnonzero(e.usable)
        if (e.name, index) in rows
    ]
    bands = list(itertools.pairwise(BANDS))
    common.header(["Perceived as", *(f"{least} to {most} px" for least, most in bands)])
    for column in "perceived_gender", "perceived_age", "perceived_skin":
        for value in sorted({row[column] for row, _, _ in faces}):
            cells = (
                [hit for row, tall, hit in faces if row[column] == value and a <= tall < b]
                for a, b in bands
            )
            label = f"{column.removeprefix('perceived_').capitalize()}: {value}"
            common.row(label, *(f"{100 * np.mean(x):.1f} ({len(x):,})" if x else "" for x in cells))


if __name__ == "__main__":
    common.run_checks(
        __doc__, [thresholds, portraits, blanks, turns, landmarks, groups], DEFAULT_MODEL
    )
