"""Find what a model takes for faces in the photos without people, so that training aims at it.

python tools/mine.py --data_dir=DIR [--model=M] [--sheet=lookalikes.png]

It writes DIR/backgrounds/lookalikes.txt. The held-out photos are left alone. Look at the sheet, and
for a real face set the eighth column of its row (`invalid`) to 1: its photo is then not trained on.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from emface_jax import Detector
from emface_jax.boxes import centres, from_centres, sides
from emface_jax.data.backgrounds import FOLDER, LOOKALIKES, read_backgrounds
from emface_jax.data.examples import Example
from emface_jax.data.wider_format import format_annotations, read_annotations
from emface_jax.faces import Faces, Labels
from emface_jax.storage.zoo import MOST_ACCURATE

THRESHOLD, MOST_IN_A_PHOTO = 0.25, 4
TILE, COLUMNS, ROWS = 96, 16, 10


def draw_sheet(photos: list[Example], found: list[Faces], path: Path) -> None:
    """The surest lookalikes, numbered, with their photos' names on standard output."""
    surest = sorted((-faces.scores[0], i) for i, faces in enumerate(found) if len(faces))
    sheet = Image.new("RGB", (TILE * COLUMNS, TILE * ROWS))
    for number, (_, index) in enumerate(surest[: COLUMNS * ROWS]):
        box = found[index].boxes[0]
        around = from_centres(centres(box), np.full(2, 1.8 * sides(box).max()))
        tile = Image.fromarray(photos[index].pixels()).crop(around.tolist()).resize((TILE, TILE))
        ImageDraw.Draw(tile).text((2, 2), str(number), stroke_width=1, stroke_fill="black")
        sheet.paste(tile, (number % COLUMNS * TILE, number // COLUMNS * TILE))
        print(number, photos[index].name)
    sheet.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--model", default=MOST_ACCURATE)
    parser.add_argument("--sheet", type=Path, help="a picture of the surest lookalikes")
    flags = parser.parse_args()
    photos = read_backgrounds(flags.data_dir).training
    found = Detector.load(flags.model, threshold=THRESHOLD)(photo.pixels() for photo in photos)
    mined = [
        Example(photo.name, Labels.of(faces.boxes[:MOST_IN_A_PHOTO]))
        for photo, faces in zip(photos, found, strict=True)
        if len(faces)
    ]
    path = flags.data_dir / FOLDER / LOOKALIKES
    marked = [e for e in read_annotations(path) if e.labels.ignore.any()] if path.exists() else []
    path.write_text(format_annotations(marked + mined), encoding="utf-8")
    if flags.sheet:
        draw_sheet(photos, found, flags.sheet)
    print(f"{len(mined)} of {len(photos)} photos hold a lookalike")


if __name__ == "__main__":
    main()
