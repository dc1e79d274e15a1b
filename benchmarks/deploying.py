"""What a deployed pipeline leans on: `min_face`, busy cores, the ONNX file and few compiles.

python benchmarks/deploying.py --yunet=YUNET.onnx [--model=M] [--only CHECK...]
"""

import dataclasses
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import common
import cv2
import numpy as np
import onnxruntime
import peers
from PIL import Image

from emface_jax import Detector
from emface_jax.boxes import iou, size_of
from emface_jax.cores import usable_cores
from emface_jax.data.images import upright_size
from emface_jax.deploy.files import Form, onnx_bytes
from emface_jax.evaluation.matches import Matches
from emface_jax.evaluation.scoring import detect_all
from emface_jax.inference.jax_runtime import GATHERED_PHOTOS, plan_batches
from emface_jax.inference.passes import plan_passes
from emface_jax.inference.tiles import plan_tiles
from emface_jax.storage.zoo import DEFAULT_MODEL, load_model

MIN_FACE = 100


def jpegs(flags: Namespace, folder: str, width: int, height: int, count: int) -> list[str]:
    """Val photos at a size, with a sensor's grain, so that the files are as large as a camera's."""
    grain = np.random.default_rng(0).integers(0, 9, (height, width, 1), np.uint8).repeat(3, axis=2)
    paths = [f"{folder}/{index}.jpg" for index in range(count)]
    for index, photo in enumerate(common.photos(flags.data_dir, width, height, min(count, 10))):
        Image.fromarray(cv2.add(photo, grain)).save(paths[index], quality=90)
    for index in range(10, count):
        Path(paths[index]).hardlink_to(paths[index % 10])
    return paths


def min_face_time(flags: Namespace) -> None:
    yunet = peers.yunet_opencv(flags.yunet, usable_cores())
    ways = {
        "imread, resize and YuNet": lambda path: yunet(cv2.resize(cv2.imread(path), (640, 480))),
        f"min_face={MIN_FACE}": Detector.load(flags.model, min_face=MIN_FACE),
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = jpegs(flags, folder, 4000, 3000, 10)
        megabytes = np.mean([Path(path).stat().st_size for path in paths]) / 1e6
        times = common.side_by_side(ways, paths)
    print(
        f"12 megapixels in {megabytes:.1f} MB:",
        "; ".join(f"{k} {v:.1f} ms" for k, v in times.items()),
    )


def min_face_recall(flags: Namespace) -> None:
    detector, examples = Detector.load(flags.model), common.val_examples(flags.data_dir)
    examples = [e for e in examples if (size_of(e.boxes) > MIN_FACE).any()]
    large = np.concatenate([e.usable & (size_of(e.boxes) > MIN_FACE) for e in examples])
    for min_face in 0, MIN_FACE:
        found = detect_all(dataclasses.replace(detector, min_face=min_face), examples)
        hits = np.isfinite(np.concatenate(Matches.of(found, examples).face_scores))[large]
        print(
            f"With min_face={min_face}, {hits.sum()} of {len(hits)} faces over {MIN_FACE} are found"
        )


def busy_cores(flags: Namespace) -> None:
    for width, height, count in (320, 240, 2000), (4000, 3000, flags.large_photos):
        with tempfile.TemporaryDirectory() as folder:
            jpegs(flags, folder, width, height, count)
            command = [
                sys.executable,
                "-m",
                "emface_jax",
                "detect",
                folder,
                f"--model={flags.model}",
            ]
            before, began = (
                sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
                time.perf_counter(),
            )
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            seconds = time.perf_counter() - began
        busy = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / seconds
        print(
            f"{count} at {width}x{height}: {seconds:.1f} s, cores {busy / usable_cores():.0%} busy"
        )


def no_threshold(flags: Namespace) -> None:
    detector, (photo,) = (
        Detector.load(flags.model, threshold=0),
        common.photos(flags.data_dir, 1024, 768, 1),
    )
    detector(photo)
    for rows, columns in (1, 1), (1, 2), (2, 2), (2, 4):
        seconds = common.seconds(detector, np.tile(photo, (rows, columns, 1)))
        print(f"Threshold 0 on {rows * columns} x 1024x768: {seconds:.2f} s")


def onnx_file(flags: Namespace) -> None:
    model, examples = load_model(flags.model), common.val_examples(flags.data_dir)
    session = onnxruntime.InferenceSession(onnx_bytes(model, Form()))
    detector = Detector.load(model)
    sets = {
        "val": (e.pixels() for e in examples),
        "portraits": (x for x, _ in common.portraits(examples, 1200)),
    }
    for name, images in sets.items():
        hits = []
        for image in images:
            theirs = session.run(None, {"images": image[None]})[0]
            overlaps = iou(detector(image).boxes[:, None], theirs).max(axis=1, initial=0)
            hits += (overlaps >= 0.5).tolist()
        print(f"{name}: the file finds {sum(hits)} of Detector's {len(hits)} faces")


def compiles(flags: Namespace) -> None:
    """What an accelerator would compile, and how full its batches would be, over val."""
    spec, examples = load_model(flags.model).spec, iter(common.val_examples(flags.data_dir))
    programs, pieces, slots = set(), 0, 0
    while gathered := list(itertools.islice(examples, GATHERED_PHOTOS)):
        shapes = [
            (tile.rows.stop - tile.rows.start, tile.columns.stop - tile.columns.start)
            for size in (upright_size(example.image()) for example in gathered)
            for one in plan_passes(spec.detect, "pyramid", *size)
            for tile in plan_tiles(spec.model.anchors, *(round(one.scale * side) for side in size))
        ]
        for batch in plan_batches(shapes, accelerated=True, in_bulk=True):
            programs.add(batch.shape)
            pieces, slots = pieces + len(batch.pieces), slots + batch.shape[0]
    print(f"{len(programs)} programs are compiled, and their batches are {pieces / slots:.0%} full")


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--yunet", type=Path, help="YuNet's ONNX file, for any size")
    parser.add_argument("--large_photos", type=int, default=100)


if __name__ == "__main__":
    checks = [min_face_time, min_face_recall, busy_cores, no_threshold, onnx_file, compiles]
    common.run_checks(__doc__, checks, DEFAULT_MODEL, add_flags)
