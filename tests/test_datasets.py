"""Users' own datasets, and WIDER FACE's download."""

import hashlib
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
import scipy.io

from emface_jax import EmfaceError
from emface_jax.boxes import centres, sides, to_xywh
from emface_jax.data import wider
from emface_jax.data.datasets import DataSource
from emface_jax.data.drawn import SIZE, drawn_root
from emface_jax.data.wider_format import format_annotations
from emface_jax.storage.download import Remote, download

FORMS = ("wider", "coco", "yolo")


def write_dataset(root, form, counts=None):
    """The first drawn images, with their labels in one of the three forms."""
    for split, count in (counts or {"train": 48, "val": 12}).items():
        examples = DataSource(kind="drawn").open(split).listed[:count]
        (root / "images" / split).mkdir(parents=True)
        for example in examples:
            shutil.copy(example.image(), root / "images" / split)
        if form == "wider":
            (root / f"{split}.txt").write_text(format_annotations(examples))
        elif form == "coco":
            rows = [(i, row) for i, e in enumerate(examples) for row in to_xywh(e.boxes).tolist()]
            labels = [{"image_id": i, "bbox": row, "category_id": 7} for i, row in rows]
            coco = {
                "images": [{"id": i, "file_name": e.name} for i, e in enumerate(examples)],
                "annotations": [*labels, {"image_id": 0, "bbox": [0, 0, 9, 9], "category_id": 1}],
                "categories": [{"id": 1, "name": "hat"}, {"id": 7, "name": "Face"}],
            }
            (root / f"{split}.json").write_text(json.dumps(coco))
        else:
            (root / "labels" / split).mkdir(parents=True)
            for e in examples:
                rows = np.hstack([centres(e.boxes), sides(e.boxes)]) / SIZE
                text = "".join("0 {:.6f} {:.6f} {:.6f} {:.6f}\r\n".format(*row) for row in rows)
                (root / "labels" / split / e.name).with_suffix(".txt").write_text(text)
    return root


def assert_same_examples(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a.name == b.name
        np.testing.assert_array_equal(a.boxes, b.boxes)
        np.testing.assert_array_equal(a.ignore, b.ignore)
        np.testing.assert_array_equal(a.pixels(), b.pixels())


def test_the_three_forms_give_the_same_boxes_and_ap(emface, tmp_path):
    roots = [write_dataset(tmp_path / form, form) for form in FORMS]
    for root in roots:
        assert_same_examples(
            DataSource(root).open("val").listed, DataSource(drawn_root()).open("val").listed[:12]
        )
    results = [emface("evaluate", "--model=emface_small", "--data_dir", root) for root in roots]
    assert len({out for _, out, _ in results}) == 1 and float(results[0][1].split()[1]) > 0
    assert "skipped 1 boxes of other classes" in results[1][2]


def test_fine_tuning_raises_the_ap(emface, tmp_path):
    data, run = write_dataset(tmp_path / "data", "yolo"), tmp_path / "run"
    short = (
        "--config.train.steps=40",
        "--config.data.image_size=96",
        "--config.train.optimizer=adamw",
    )
    status, _, messages = emface(
        "train", "--config=finetune", "--data_dir", data, "--workdir", run, *short
    )
    assert status == 0 and "48 of 48 images" in messages and "pixels tall" in messages
    before = emface("evaluate", "--model=emface_small", "--data_dir", data)[1]
    after = emface("evaluate", "--model", run)[1]
    assert float(after.split()[1]) > float(before.split()[1]) + 2


@pytest.mark.parametrize(
    ("form", "file", "text", "words"),
    [
        ("yolo", "labels/val/val_000.txt", "0 40 40 20 20", "line 1: expected fractions"),
        ("yolo", "labels/val/val_000.txt", "0 .1 .1 .2 .1 .2 .2", "line 1: expected only"),
        ("yolo", "labels/val/val_000.txt", "3 .5 .5 .1 .1", "set data.category"),
        ("coco", "val.json", '{"images": [\n,', "line 2: not JSON"),
        ("coco", "val.json", '{"images": []}', "has no 'annotations'"),
        ("wider", "val.txt", "other.jpg\n0\n", "none of the images"),
    ],
)
def test_a_dataset_that_cannot_be_read_says_why(tmp_path, form, file, text, words):
    (write_dataset(tmp_path, form, {"val": 3}) / file).write_text(text)
    with pytest.raises(EmfaceError, match=words):
        DataSource(tmp_path).open("val")


def test_coco_labels_for_another_size_are_refused(tmp_path):
    path = write_dataset(tmp_path, "coco", {"val": 2}) / "val.json"
    coco = json.loads(path.read_text())
    for image, width in zip(coco["images"], (SIZE, 2 * SIZE), strict=True):
        image |= {"width": width, "height": SIZE}
    path.write_text(json.dumps(coco))
    right, wrong = DataSource(tmp_path).open("val").listed
    assert right.pixels().shape == (SIZE, SIZE, 3)
    with pytest.raises(EmfaceError, match="turned or resized after labelling"):
        wrong.pixels()


def test_tensorflow_datasets_gives_the_same_examples(tmp_path):
    root = write_dataset(tmp_path, "wider", {"val": 12})
    (root / "images/val/val_003.png").unlink()
    ours, theirs = DataSource(root, "tfds").open("val"), DataSource(root).open("val")
    assert (len(ours.listed), len(ours.present)) == (12, 11)
    assert_same_examples(ours.present, theirs.present)


def serve(server, name, content):
    server.files[name] = content
    return Remote(f"{server.url}/{name}", hashlib.sha256(content).hexdigest())


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def cell(value):
    holder = np.empty((1, 1), object)
    holder[0, 0] = value
    return holder


def test_the_first_run_downloads_wider_face(server, empty_cache, monkeypatch, emface, photo):
    import cv2

    labels = "0--Parade/0_a.jpg\n2\n178 55 94 120\n400 5 20 20\n"
    picture = cv2.imencode(".jpg", photo[..., ::-1])[1].tobytes()
    for name, member, content in [
        ("wider_face_split", "wider_face_val_bbx_gt.txt", labels),
        ("WIDER_val", "images/0--Parade/0_a.jpg", picture),
    ]:
        remote = serve(server, f"{name}.zip", zipped(f"{name}/{member}", content))
        monkeypatch.setitem(wider.ARCHIVES, name, remote)
    for subset, rows in {"easy": [[1]], "medium": [[1]], "hard": [[1], [2]]}.items():
        lists = {"event_list": cell("0--Parade"), "file_list": cell(cell("0_a"))}
        scipy.io.savemat(buffer := io.BytesIO(), lists | {"gt_list": cell(cell(np.array(rows)))})
        monkeypatch.setitem(
            wider.SUBSET_LISTS, subset, serve(server, f"{subset}.mat", buffer.getvalue())
        )
    for first in True, False:
        status, out, messages = emface("evaluate", "--model=emface_small")
        assert (status, out) == (0, "easy: 100.00\nmedium: 100.00\nhard: 50.00\n")
        assert ("non-commercial" in messages) == first
    assert len(server.requests) == 5


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(server, tmp_path, ranges):
    remote = serve(server, "a.zip", content := bytes(range(256)) * 100)
    server.cut_after, server.ranges = 1000, ranges
    with pytest.raises(EmfaceError, match="run again to resume"):
        download(remote, tmp_path, "")
    assert not (tmp_path / "a.zip").exists()
    server.cut_after = None
    assert download(remote, tmp_path, "").read_bytes() == content
    assert server.requests[-1] == ("a.zip", "bytes=1000-")


def test_a_corrupt_or_absent_download_is_refused(server, tmp_path):
    remote = serve(server, "a.zip", b"right")
    server.files["a.zip"] = b"wrong"
    with pytest.raises(EmfaceError, match="wrong checksum"):
        download(remote, tmp_path, "")
    server.files.clear()
    with pytest.raises(EmfaceError, match="404"):
        download(remote, tmp_path, "")
    assert not list(tmp_path.glob("a.zip*"))
