"""Several pictures with their captions, laid out as one."""

import textwrap
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from qcsvm.core.files import printable

Panel = tuple[Image.Image, str]

_GAP = 14
_TITLE_SIZE, _CAPTION_SIZE = 19, 14


def montage(title: str, rows: Sequence[Sequence[Panel]], side: int) -> Image.Image:
    """Each picture is scaled to fit a square of that side, below its caption."""
    lines = [[_captioned(image, caption, side) for image, caption in row] for row in rows]
    width = max(map(len, lines)) * (side + _GAP) - _GAP
    lines.insert(0, [_text(title, width, _TITLE_SIZE)])
    heights = [max(panel.height for panel in line) + _GAP for line in lines]
    whole = Image.new("RGB", (width + 2 * _GAP, sum(heights) + _GAP), "white")
    for line, bottom in zip(lines, np.cumsum(heights).tolist(), strict=True):
        for column, panel in enumerate(line):
            whole.paste(panel, (_GAP + column * (side + _GAP), bottom - panel.height))
    return whole


def _captioned(image: Image.Image, caption: str, side: int) -> Image.Image:
    words = _text(caption, side, _CAPTION_SIZE)
    width, height = (max(round(each * side / max(image.size)), 1) for each in image.size)
    panel = Image.new("RGB", (side, words.height + height), "white")
    panel.paste(words)
    panel.paste(image.convert("RGB").resize((width, height)), (0, words.height))
    return panel


def _text(words: str, width: int, size: int) -> Image.Image:
    """By OpenCV, since Pillow's own font has no letters beyond ASCII."""
    letters, line_height = round(width / (0.58 * size)), round(1.4 * size)
    lines = [x for line in printable(words).splitlines() for x in textwrap.wrap(line, letters)]
    canvas = np.full((max(len(lines), 1) * line_height, width, 3), 255, np.uint8)
    for number, line in enumerate(lines):
        start = 0, number * line_height + size
        cv2.putText(canvas, line, start, (0, 0, 0), cv2.FontFace("sans"), size, 400)
    return Image.fromarray(canvas)
