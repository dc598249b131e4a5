"""Several pictures with their captions, laid out as one."""

import textwrap
from collections.abc import Sequence
from itertools import accumulate

import cv2
import numpy as np
from PIL import Image

from qcsvm.core.files import printable
from qcsvm.training.report.maps import shown

Panel = tuple[Image.Image, str]

_GAP = 14
_TITLE_SIZE, _CAPTION_SIZE = 19, 14


def montage(title: str, rows: Sequence[Sequence[Panel]], side: int) -> Image.Image:
    """Each picture is scaled to fit a square of that side, below its caption."""
    width = max(map(len, rows)) * (side + _GAP) - _GAP
    lines = [[_text(title, width, _TITLE_SIZE)]]
    for row in rows:
        lines.append([_text(caption, side, _CAPTION_SIZE) for _, caption in row])
        lines.append([shown(np.asarray(image.convert("RGB")), side) for image, _ in row])
    heights = [max(each.height for each in line) + _GAP // 2 for line in lines]
    whole = Image.new("RGB", (width + 2 * _GAP, sum(heights) + 2 * _GAP), "white")
    for line, top in zip(lines, accumulate(heights, initial=_GAP), strict=False):
        for column, each in enumerate(line):
            whole.paste(each, (_GAP + column * (side + _GAP), top))
    return whole


def _text(words: str, width: int, size: int) -> Image.Image:
    """By OpenCV, since Pillow's own font has no letters beyond ASCII."""
    letters, line_height = round(width / (0.58 * size)), round(1.4 * size)
    lines = [x for line in printable(words).splitlines() for x in textwrap.wrap(line, letters)]
    canvas = np.full((max(len(lines), 1) * line_height, width, 3), 255, np.uint8)
    for number, line in enumerate(lines):
        start = 0, number * line_height + size
        cv2.putText(canvas, line, start, (0, 0, 0), cv2.FontFace("sans"), size, 400)
    return Image.fromarray(canvas)
