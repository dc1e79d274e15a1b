"""The page that shows where detectors fail, side by side."""

from collections.abc import Sequence

import numpy as np

from emface_jax import pages
from emface_jax.boxes import size_of
from emface_jax.data.examples import Example
from emface_jax.errors import EmfaceError
from emface_jax.evaluation.matches import FOUND_ERROR, Matches, face_groups, landmark_errors
from emface_jax.evaluation.plots import plot_side_by_side
from emface_jax.evaluation.scoring import Result
from emface_jax.pages import Html, tag

_GALLERY = 27


def report_page(results: Sequence[Result], examples: Sequence[Example]) -> bytes:
    names = [result.name for result in results]
    matches = [Matches.of(result.found, examples) for result in results]
    thresholds = [each.best_threshold() for each in matches]
    pairs = list(zip(matches, thresholds, strict=True))
    scores = [
        [subset, *(_percent(r.curves[subset].ap) for r in results)] for subset in results[0].curves
    ]
    plot = plot_side_by_side({result.name: result.curves for result in results})
    found = [np.concatenate(each.face_scores) >= threshold for each, threshold in pairs]
    recalls = [
        [group, int(rows.sum()), *(_percent(hits[rows].mean()) for hits in found)]
        for group, rows in face_groups(examples)
        if rows.any()
    ]
    settings = [
        ["Threshold", *(f"{threshold:g}" for threshold in thresholds)],
        ["Precision", *(_percent(m.precision_recall(np.array([t]))[0][0]) for m, t in pairs)],
        *_landmark_rows(results, examples, thresholds),
    ]
    body = [
        tag("p", f"{len(examples):,} images."),
        tag("h2", "Average precision"),
        pages.table(["Subset", *names], scores),
        pages.embedded(plot, "png", alt="Precision against recall", class_="wide"),
        tag("h2", "At each detector's best F1"),
        pages.table(["", *names], settings),
        tag("h2", "Recall, at those thresholds"),
        pages.table(["Faces", "Count", *names], recalls),
    ]
    for name, (each, threshold) in zip(names, pairs, strict=True):
        body += [tag("h2", name), *_galleries(each, threshold, examples)]
    return pages.page("Evaluation", *body)


def _percent(share: float) -> str:
    return f"{100 * share:.2f}"


def _landmark_rows(
    results: Sequence[Result], examples: Sequence[Example], thresholds: Sequence[float]
) -> list[list[str]]:
    truths = {
        e.name: points[np.isfinite(points).all(axis=(1, 2)) & e.usable]
        for e in examples
        if (points := e.labels.landmarks) is not None
    }
    total = sum(map(len, truths.values()))
    rows = [
        ["Landmark error, of the distance between the eyes"],
        [f"Found, of {total} with landmarks"],
    ]
    for result, threshold in zip(results, thresholds, strict=True):
        kept = {name: result.found[name][result.found[name].scores >= threshold] for name in truths}
        parts = [
            landmark_errors(f.landmarks, truths[k])
            for k, f in kept.items()
            if f.landmarks is not None
        ]
        errors = np.concatenate([[], *parts])
        errors = errors[errors < FOUND_ERROR]
        rows[0].append(f"{errors.mean():.3f}" if len(errors) else "none")
        rows[1].append(str(len(errors)))
    return rows if total else []


def _galleries(matches: Matches, threshold: float, examples: Sequence[Example]) -> list[Html]:
    misses, alarms = [], []
    for example, scores, false in zip(examples, matches.face_scores, matches.false, strict=True):
        if example.image:
            for box in example.boxes[example.usable & (scores < threshold)]:
                misses.append((float(size_of(box)), f"{size_of(box):.0f} px", example, box))
            for box, score, _ in false.select(false.scores >= threshold):
                alarms.append((score, f"score {score:.2f}", example, box))
    body = []
    for title, items in ("The largest missed faces", misses), ("The surest false alarms", alarms):
        worst = sorted(items, key=lambda item: -item[0])[:_GALLERY]
        figures = [_figure(*item[1:]) for item in worst]
        body += [
            tag("h3", title),
            pages.gallery(figures) if worst else tag("p", "None in the images at hand."),
        ]
    return body


def _figure(words: str, example: Example, box: np.ndarray) -> Html:
    try:
        image = pages.thumbnail(example.pixels(), box)
    except EmfaceError:
        image = tag("p", "Unreadable")
    return pages.figure(image, tag("b", words), tag("br"), example.name.rpartition("/")[2])
