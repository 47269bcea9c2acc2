"""Grids of images, for people to look at."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from tf_lifelong.store.files import PICTURE_MARK, atomically

_GAP = 2
_PAPER = 255
_CAPTION_LETTERS = 32
_LEGIBLE_SIDE = 56


def tile(images: np.ndarray, columns: int | None = None) -> Image.Image:
    """Lay uint8 NHWC images out in rows; by default in a square."""
    count, height, width, channels = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    padding = [(0, rows * columns - count), (0, _GAP), (0, _GAP), (0, 0)]
    cells = np.pad(images, padding, constant_values=_PAPER)
    grid = cells.reshape(rows, columns, height + _GAP, width + _GAP, channels).swapaxes(1, 2)
    pixels = grid.reshape(rows * (height + _GAP), -1, channels)[:-_GAP, :-_GAP]
    return Image.fromarray(pixels.squeeze())


def sheet(rows: Mapping[str, np.ndarray]) -> Image.Image:
    """Lay out a captioned row for each batch of images, enlarging small ones."""
    font = ImageFont.load_default(14)
    strips = {}
    for caption, images in rows.items():
        zoom = max(1, _LEGIBLE_SIDE // max(images.shape[1:3]))
        strips[caption] = tile(images.repeat(zoom, 1).repeat(zoom, 2), len(images))
    margin = 16 + math.ceil(max(font.getlength(_shorten(caption)) for caption in strips))
    pitch = max(strip.height for strip in strips.values()) + _GAP
    size = (margin + max(strip.width for strip in strips.values()), pitch * len(strips) - _GAP)
    page = Image.new("RGB", size, "white")
    for index, (caption, strip) in enumerate(strips.items()):
        page.paste(strip, (margin, index * pitch))
        position = (8, (index + 0.5) * pitch)
        ImageDraw.Draw(page).text(position, _shorten(caption), "black", font, anchor="lm")
    return page


def save_png(picture: Image.Image, out: Path) -> None:
    """Replace `out` with `picture` in one step."""
    with atomically(out) as draft:
        write_png(picture, draft)


def write_png(picture: Image.Image, path: Path) -> None:
    """Write a picture with the mark by which `forget --erase` knows it for ours."""
    comments = PngInfo()
    comments.add_text("Comment", PICTURE_MARK)
    picture.save(path, "PNG", pnginfo=comments)


def _shorten(caption: str) -> str:
    caption = " ".join(caption.split())
    return caption if len(caption) <= _CAPTION_LETTERS else f"{caption[: _CAPTION_LETTERS - 3]}..."
