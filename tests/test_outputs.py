"""No command changes a file that it did not write."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from emface_jax import EmfaceError, anonymize_files
from emface_jax.storage.outputs import LEDGER, Outputs

# The names that the commands write, which a stranger's files are given too.
NAMES = [
    "a.jpg", "a-1.png", "sub/b.png", "record.json", "review.html", "metrics.json", "report.html",
    "predictions/a.txt", "predictions/gone.txt", "m.safetensors", "data.yaml", "images/train/a.jpg",
    "labels/train/a.txt", "annotations/instances_train.json", "config.json", "metrics.jsonl",
]  # fmt: skip
PLACES = [
    "card",
    "album",
    "card/sub",
    "card/missing/..",
    "link",
    "album/../card",
    ".",
    "",
    "new",
    "card/out",
    "link/../album",
]


def contents(root):
    """Each file's bytes and each link's target."""
    paths = [
        Path(parent, name) for parent, folders, files in os.walk(root) for name in folders + files
    ]
    return {
        p: os.readlink(p) if p.is_symlink() else p.read_bytes()
        for p in paths
        if p.is_symlink() or p.is_file()
    }


@pytest.fixture
def card(photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("card/sub").mkdir(parents=True)
    for name in "a.jpg", "sub/b.png":
        Image.fromarray(photo[:200:2, 120:330:2]).save(f"card/{name}")
    return Path("card")


@pytest.mark.parametrize("seed", range(6))
def test_no_command_changes_a_file_that_it_did_not_write(emface, card, stored, tmp_path, seed):
    rng = np.random.default_rng(seed)
    Path("link").symlink_to("card")
    Path("val.txt").write_text("card/a.jpg\n1\n29 27 47 60\npredictions/gone.jpg\n0\n")
    shutil.copy(stored / "weights.safetensors", "card/m.safetensors")
    for folder in "album", ".":
        for name in rng.choice(NAMES, 7, replace=False):
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            kind = rng.integers(4)
            if kind == 0:
                path.symlink_to((card / "a.jpg").absolute() if rng.random() < 0.7 else "nowhere")
            elif kind == 1:
                os.link(card / "sub/b.png", path)
            else:
                path.write_text("somebody's own")
    before, inputs, statuses = contents(tmp_path), contents(card), []
    for turn in range(30):
        out, source = rng.choice(PLACES), rng.choice(["card", "link", "card/a.jpg", "card/sub/.."])
        command = [
            ("detect", source, f"--out={out}"),
            ("crop", source, f"--out={out}"),
            (
                "anonymize",
                source,
                f"--out={out}",
                "--model=emface_tiny",
                f"--review={rng.choice(PLACES)}",
            ),
            ("label", source, f"--out={out}", f"--format={rng.choice(['coco', 'yolo'])}"),
            ("evaluate", "--model=emface_tiny", "--data_dir=.", f"--out={out}"),
            ("export", "--model=link/m.safetensors", f"--out={out or '.'}/m.safetensors"),
        ][turn % 6]
        statuses.append(emface(*command)[0])
        after = contents(tmp_path)
        assert {path: after.get(path) for path in before} == before, command
    assert set(statuses) == {0, 1}
    for out in PLACES:  # even on request, never an input
        emface("anonymize", "card", f"--out={out}", "--overwrite")
        emface(
            "export",
            "--model=link/m.safetensors",
            f"--out={out or '.'}/m.safetensors",
            "--overwrite",
        )
        assert {path: contents(card).get(path) for path in inputs} == inputs, out


def test_a_strangers_file_is_replaced_only_on_request(emface, card):
    Path("album").mkdir()
    Path("album/a.jpg").write_text("somebody's own")
    status, _, messages = emface("anonymize", card, "--out=album")
    assert status == 1 and "--overwrite" in messages and Path("album/sub/b.png").exists()
    assert emface("anonymize", card, "--out=album", "--overwrite")[0] == 0
    assert Image.open("album/a.jpg").size == (105, 100)


def test_another_cards_photo_of_the_same_name_replaces_nothing(emface, refused, card, photo):
    assert emface("anonymize", card / "a.jpg", "--out=album")[0] == 0
    Image.fromarray(photo).save("a.jpg")
    assert "made from another input" in refused("anonymize", "a.jpg", "--out=album")


@pytest.mark.parametrize("command", ["anonymize", "crop", "detect", "label"])
def test_running_again_skips_what_is_done_also_inside_the_input(emface, card, command):
    assert emface(command, card, "--out=card/out")[0] == 0
    written = {
        path: path.stat().st_ino
        for path in Path("card/out").rglob("*")
        if path.suffix in (".jpg", ".png")
    }
    assert emface(command, card, "--out=card/out")[0] == 0 and len(written) == 2
    assert {
        p: p.stat().st_ino for p in Path("card/out").rglob("*") if p.suffix in (".jpg", ".png")
    } == written


def test_other_settings_or_a_changed_input_are_done_again(emface, card, photo):
    emface("anonymize", card, "--out=out")
    assert "done already" not in emface("anonymize", card, "--out=out", "--method=fill")[2]
    Image.fromarray(photo).save("card/a.jpg")
    assert "(1 done already)" in emface("anonymize", card, "--out=out", "--method=fill")[2]
    assert Image.open("out/a.jpg").size == (448, 320)


def test_a_failing_input_leaves_no_earlier_unblurred_output(emface, card):
    emface("detect", card, "--out=out")
    Path("card/a.jpg").write_bytes(Path("card/a.jpg").read_bytes()[:900])
    assert emface("anonymize", card, "--out=out")[0] == 1
    assert not Path("out/a.jpg").exists() and Path("out/sub/b.png").exists()
    Path("card/sub/b.png").unlink()
    assert emface("anonymize", "card/sub/b.png", "card/a.jpg", "--out=out")[0] == 1
    assert Path("out/sub/b.png").exists()  # the only copy that is left


def test_an_unreadable_folder_does_not_end_the_batch(emface, card, monkeypatch):
    def scan(path, scandir=os.scandir):
        if str(path).endswith("sub"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan)
    status, _, messages = emface("anonymize", card, "--out=out")
    assert status == 1 and "sub: Permission denied" in messages and Path("out/a.jpg").exists()


def test_an_empty_out_and_a_strangers_ledger_are_refused(card):
    with pytest.raises(EmfaceError, match="is empty"):
        anonymize_files(card, "")
    Path(LEDGER).write_text("somebody's own")
    with pytest.raises(EmfaceError, match="move it away"):
        Outputs(".")


def test_the_ledger_names_no_input(emface, card):
    emface("anonymize", card.absolute(), "--out=out")
    assert all(b"card" not in Path("out", name).read_bytes() for name in (LEDGER, "record.json"))
