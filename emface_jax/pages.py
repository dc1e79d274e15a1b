"""Self-contained HTML pages, in which users' text stays text."""

import base64
import html
import io
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

from emface_jax.boxes import centres, sides
from emface_jax.pixels import resized

_SIDE = 112
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 76em }
h3, figcaption, li, th { overflow-wrap: anywhere }
h3 { font-size: 1em; margin: 1em 0 .3em }
.gallery { display: flex; flex-wrap: wrap; gap: 10px }
figure { margin: 0; width: min-content; font-size: 12px }
img { display: block }
img.wide { max-width: 100% }
code { font-size: 14px; user-select: all }
.note { color: #b3261e; font-weight: 600 }
table { border-collapse: collapse; margin: 1em 0 }
th, td { border-bottom: 1px solid #ccc; padding: .25em .8em; text-align: right }
th:first-child, td:first-child { text-align: left }
"""


class Html(str):
    """Markup. Any other value that goes into a page is escaped."""


def tag(name: str, *children: object, **attributes: str) -> Html:
    """An element. An attribute that Python reserves ends in an underscore, as in `class_`."""
    opening = "".join(f' {k.rstrip("_")}="{html.escape(v)}"' for k, v in attributes.items())
    inner = "".join(c if isinstance(c, Html) else html.escape(str(c)) for c in children)
    return Html(
        f"<{name}{opening}>" if name in ("img", "br") else f"<{name}{opening}>{inner}</{name}>"
    )


def page(title: str, *body: Html) -> bytes:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"{tag('title', title)}<style>{_STYLE}</style>"
    )
    text = "\n".join(['<!doctype html><html lang="en">', head, tag("h1", title), *body, "</html>"])
    return text.encode(errors="replace")  # a file's name may not be Unicode


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Html:
    lines = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", cell) for cell in header)), *lines)


def gallery(figures: Iterable[Html]) -> Html:
    return tag("div", *figures, class_="gallery")


def figure(image: Html, *caption: object) -> Html:
    return tag("figure", image, tag("figcaption", *caption))


def embedded(content: bytes, kind: str, **attributes: str) -> Html:
    return tag(
        "img", src=f"data:image/{kind};base64,{base64.b64encode(content).decode()}", **attributes
    )


def picture(pixels: np.ndarray, long_side: int = 2 * _SIDE) -> Html:
    """A small copy of an RGB image."""
    size = np.maximum(np.multiply(pixels.shape[1::-1], long_side) // max(pixels.shape[:2]), 1)
    Image.fromarray(resized(pixels, size.tolist())).save(buffer := io.BytesIO(), "JPEG", quality=85)
    return embedded(buffer.getvalue(), "jpeg", alt="")


def thumbnail(pixels: np.ndarray, box: np.ndarray) -> Html:
    """A square around a box, which is outlined."""
    half = max(float(sides(box).max()), 8)
    corner, scale = centres(box) - half, _SIDE / (2 * half)
    start = np.clip(corner, 0, np.subtract(pixels.shape[1::-1], 1)).astype(int)
    stop = np.maximum(corner + 2 * half, start + 1).astype(int)
    part = pixels[start[1] : stop[1], start[0] : stop[0]]
    part = resized(
        part, np.maximum(np.multiply(part.shape[1::-1], scale).round(), 1).astype(int).tolist()
    )
    square = cv2.warpAffine(
        part, np.column_stack([np.eye(2), ((start - corner) * scale).round()]), (_SIDE, _SIDE)
    )
    left, top, right, bottom = ((box - np.tile(corner, 2)) * scale).round().astype(int).tolist()
    cv2.rectangle(square, (left, top), (right, bottom), (0, 230, 80))
    return picture(square, _SIDE)
