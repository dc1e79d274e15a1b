import json
import re
import shutil
import tarfile

import numpy as np
import pytest
from helpers import FACE, LANDMARKS, page_in_a_browser, plain_iou, random_boxes, write_predictions
from PIL import Image

from emface_jax import Faces
from emface_jax.data.datasets import DataSource
from emface_jax.evaluation.ap import precision_recall


def average_precision(found, truth, wanted):
    return precision_recall(found, truth, {"": wanted})[""].ap


def plain_ap(found, truth, wanted):
    scores = np.concatenate([faces.scores for faces in found.values()])
    marks = []
    for name, faces in found.items():
        taken = set()
        for box, score in zip(faces.boxes, faces.scores, strict=True):
            overlaps = [plain_iou(box, face, extra=1) for face in truth[name]] or [0]
            best = int(np.argmax(overlaps))
            hit = overlaps[best] >= 0.5
            if not hit or wanted[name][best]:
                marks.append(((score - scores.min()) / np.ptp(scores), hit and best not in taken))
            taken |= {best} if hit else set()
    total, points = sum(mask.sum() for mask in wanted.values()), [(0, 0)]
    for t in range(1, 1001):
        above = [right for score, right in marks if score >= 1 - t / 1000]
        points.append((sum(above) / total, sum(above) / max(len(above), 1)))
    return sum(
        (points[i][0] - points[i - 1][0]) * max(p for _, p in points[i:]) for i in range(1, 1001)
    )


def test_ap_by_hand():
    truth = {"a": np.array([[0.0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9]])}
    wanted = {"a": np.array([True, True, False, True])}
    # Right, dropped, a double, right; the last face is missed.
    found = {"a": Faces(truth["a"][[0, 2, 0, 1]], np.array([0.9, 0.8, 0.7, 0.6]))}
    assert average_precision(found, truth, wanted) == pytest.approx(1 / 3 + 1 / 3 * 2 / 3)
    assert average_precision({"a": Faces.empty()}, truth, wanted) == 0
    assert average_precision({"a": found["a"][:1]}, truth, wanted) == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(4))
def test_ap_agrees_with_the_plain_version(seed):
    rng = np.random.default_rng(seed)
    truth = {
        name: random_boxes(rng, count) for name, count in zip("abcd", (0, 1, 6, 12), strict=True)
    }
    wanted = {name: rng.random(len(boxes)) < 0.7 for name, boxes in truth.items()}
    found = {}
    for name, boxes in truth.items():
        guesses = np.vstack([boxes, boxes, random_boxes(rng, 3)])
        guesses = guesses + rng.normal(0, 2, guesses.shape)
        found[name] = Faces.joined([Faces(guesses, rng.normal(size=len(guesses)))])
    assert average_precision(found, truth, wanted) == pytest.approx(plain_ap(found, truth, wanted))


def test_retinafaces_files_get_their_published_ap(shared, emface, tmp_path):
    with tarfile.open(shared / "reference/retinaface/val_predictions.tar.xz") as archive:
        archive.extractall(tmp_path / "files", filter="data")
    flags = "--predictions", tmp_path / "files", "--data_dir", shared / "wider", "--out", tmp_path
    assert emface("evaluate", "--split=val", *flags)[:2] == (
        0,
        "easy: 90.70\nmedium: 88.16\nhard: 73.83\n",
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["images"], round(metrics["hard"], 4)) == (3226, 0.7383)
    assert Image.open(tmp_path / "precision_recall.png").size == (900, 750)
    shutil.rmtree(tmp_path / "files/0--Parade")
    _, out, messages = emface("evaluate", *flags)
    assert "115 of 3226 prediction files are missing" in messages and float(out.split()[-1]) < 70


def test_eresfd_gets_its_reference_ap_on_the_sample(shared, emface, tmp_path):
    model, source = tmp_path / "m.safetensors", shared / "reference/eresfd/eresfd_16.safetensors"
    emface("import", "--config=eresfd", source, "--out", model)
    flags = "--model", model, "--data_dir", shared / "wider", "--out", tmp_path, "--threads=1"
    assert "323 of 3,226 images" in emface("evaluate", *flags)[2]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    scores = [metrics[subset] for subset in ("easy", "medium", "hard")]
    assert scores == pytest.approx([0.8927, 0.8735, 0.7449], abs=0.004)
    assert (metrics["images"], metrics["protocol"]) == (323, "original")


def test_the_test_split_gives_a_submission(emface, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (event := tmp_path / "WIDER_test/images/0--Parade").mkdir(parents=True)
    (tmp_path / "wider_face_split").mkdir()
    (tmp_path / "wider_face_split/wider_face_test_filelist.txt").write_text("0--Parade/0_a.jpg\n")
    Image.fromarray(photo).save(event / "0_a.jpg")
    status, _, messages = emface("evaluate", "--split=test", "--data_dir=.")
    assert status == 0 and "the bundled model" in messages
    name, count, *rows = (
        (tmp_path / "submission/predictions/0--Parade/0_a.txt").read_text().splitlines()
    )
    x, y, w, h, _ = map(float, rows[0].split())
    assert (name, int(count)) == ("0_a", len(rows)) and plain_iou([x, y, x + w, y + h], FACE) > 0.7


@pytest.mark.parametrize(("twin", "inside"), [(True, ""), (False, "UFDD-annotationfile")])
def test_ufdd_is_scored_by_condition_with_and_without_distractors(emface, tmp_path, twin, inside):
    labels = "rain/a.jpg\n1\n0.5 0.5 20 20 0 0 0 1\nhaze/b.jpg\n2\n0 0 20 20\n50 0 20 20\n"
    (tmp_path / inside / "UFDD_split").mkdir(parents=True)
    (tmp_path / inside / "UFDD_split/UFDD_val_bbx_gt.txt").write_text(
        f"distractor/c.jpg\n0\n{labels}"
    )
    if twin:
        (tmp_path / inside / "UFDD_split/UFDD_val_bbx_gt-woDistractor.txt").write_text(labels)
    scores = {"distractor/c.jpg": 0.9, "rain/a.jpg": 0.8, "haze/b.jpg": 0.7}
    found = {name: Faces(np.array([[0.0, 0, 20, 20]]), np.array([s])) for name, s in scores.items()}
    write_predictions(tmp_path / "p", found, found)
    out = emface("evaluate", "--predictions", tmp_path / "p", "--data_dir", tmp_path)[1]
    assert dict(line.split(": ") for line in out.splitlines()) == {
        "overall": "66.67",
        "rain": "100.00",
        "haze": "50.00",
        "overall_with_distractors": "44.44",
        "rain_with_distractors": "50.00",
        "haze_with_distractors": "25.00",
    }


def test_a_folder_without_predictions_is_an_error(refused, tmp_path):
    (tmp_path / "val.txt").write_text("a.jpg\n1\n0 0 5 5\n")
    assert "no prediction files" in refused(
        "evaluate", "--predictions", tmp_path, "--data_dir", tmp_path
    )


@pytest.fixture
def partial(tmp_path):
    """A dataset of which only some images are at hand, with made-up conditions."""
    rng, lines = np.random.default_rng(0), []
    (tmp_path / "data/images").mkdir(parents=True)
    for index, example in enumerate(DataSource(kind="drawn").open("val").listed[:24]):
        name = f"<script>{index}.png"
        lines += [name, str(len(example.boxes))]
        for x, y, right, bottom in example.boxes:
            blur, light, cover, pose = rng.integers([3, 2, 3, 2])
            lines.append(f"{x} {y} {right - x} {bottom - y} {blur} 0 {light} 0 {cover} {pose}")
        if index < 16:
            shutil.copy(example.image(), tmp_path / "data/images" / name)
    (tmp_path / "data/val.txt").write_text("\n".join(lines))
    return tmp_path / "data"


def test_models_and_their_own_predictions_score_alike_side_by_side(
    emface, partial, stored, tmp_path
):
    models = [f"--model={stored / name}" for name in ("weights.safetensors", "run")]
    alone = emface("evaluate", models[0], "--data_dir", partial, "--out", tmp_path / "one")[
        1
    ].split()[1]
    saved = "--predictions", tmp_path / "one/predictions", "--data_dir", partial
    assert emface("evaluate", *saved)[1].split()[1] == alone and float(alone) > 80
    status, out, _ = emface("evaluate", *models, *saved, "--out", tmp_path / "all")
    names, scores = (line.removeprefix("ap: ").split(" | ") for line in out.splitlines())
    assert status == 0 and len(names) == 3 and scores[0] == scores[2] == alone
    assert json.loads((tmp_path / "all/2/metrics.json").read_text())["model"] == names[1]


def test_the_reports_recalls_agree_with_a_plain_count(emface, partial, tmp_path):
    rng, examples = np.random.default_rng(1), DataSource(partial).open("val").listed
    found = {}
    for example in examples:
        guesses = np.vstack(
            [example.boxes + rng.normal(0, 4, example.boxes.shape), random_boxes(rng, 1)]
        )
        found[example.name] = Faces.joined([Faces(guesses, rng.random(len(guesses)))]).rounded()
    write_predictions(tmp_path / "p", found, found)
    emface("evaluate", "--predictions", tmp_path / "p", "--data_dir", partial, "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    rows = [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr>(.*?)</tr>", page)]
    table = {cells[0]: cells[1:] for cells in rows if cells}
    threshold, groups = float(table["Threshold"][0]), {}
    for example in examples:
        kept = [face.box for face in found[example.name] if face.score >= threshold]
        for box, (blur, _, _, pose) in zip(example.boxes, example.labels.conditions, strict=True):
            hit = any(plain_iou(box, other, extra=1) >= 0.5 for other in kept)
            tests = {"All": True, "Blur: heavy": blur == 2, "Pose: typical": pose == 0}
            for name, member in (tests | {"Height: 20 to 40": 20 <= box[3] - box[1] < 40}).items():
                groups.setdefault(name, []).extend([hit] * int(member))
    for name, hits in groups.items():
        assert (
            table[name] == [str(len(hits)), f"{100 * np.mean(hits):.2f}"] and 0 < np.mean(hits) < 1
        )
    shown = page_in_a_browser(tmp_path / "report.html")
    assert "<script" not in shown and "&lt;script&gt;" in shown and shown.count("<figure>") > 3


def test_one_image_of_the_wrong_size_does_not_end_the_scoring(emface, photo, tmp_path):
    images = [
        {"id": i, "file_name": f"{i}.png", "width": w, "height": 320}
        for i, w in enumerate((448, 9))
    ]
    labels = [{"image_id": i, "bbox": [178, 55, 94, 120], "category_id": 1} for i in range(2)]
    (tmp_path / "val.json").write_text(json.dumps({"images": images, "annotations": labels}))
    for index in range(2):
        Image.fromarray(photo).save(tmp_path / f"{index}.png")
    status, out, messages = emface("evaluate", "--model=emface_small", "--data_dir", tmp_path)
    assert (status, out) == (0, "ap: 50.00\n") and "warning: 1.png" in messages


def test_the_report_gives_the_landmark_error_where_there_are_labels(emface, photo, tmp_path):
    (tmp_path / "val/images").mkdir(parents=True)
    Image.fromarray(photo).save(tmp_path / "val/images/a.png")
    points = " ".join(f"{x} {y} 0" for x, y in LANDMARKS)
    (tmp_path / "val/label.txt").write_text(f"# a.png\n178 55 94 120 {points} 1\n")
    emface("evaluate", "--model=emface_small", "--data_dir", tmp_path, "--out", tmp_path)
    error = re.search(r"between the eyes</td><td>([\d.]+)", (tmp_path / "report.html").read_text())
    assert 0 < float(error[1]) < 0.15
