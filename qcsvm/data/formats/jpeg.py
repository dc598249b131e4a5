"""JPEG. Pillow discards libjpeg's warnings, and with them the only sign of missing bytes."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from PIL import Image

from qcsvm.data.formats.picture import SEVERAL_PAGES, PhotoError, Picture, orientation_of

_DAMAGE = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of rst", re.IGNORECASE)
# Some sound cameras pad their data, so this proves nothing.
_LEFT_OVER = re.compile(r"extraneous bytes before marker 0xd[0-79]")
_MP_ENTRIES = 0xB002


def read_jpeg(image: Image.Image, file: BinaryIO, wants_gray: bool) -> Picture:
    if image.format == "MPO" and _has_further_photos(image):
        raise PhotoError(SEVERAL_PAGES)
    orientation, note = orientation_of(image)
    file.seek(0)
    content = file.read()
    try:
        space = {"L": "GRAY", "RGB": "RGBX" if wants_gray else "RGB"}.get(image.mode, "CMYK")
        pixels = simplejpeg.decode_jpeg(content, space, strict=True)
        if space == "RGBX":
            # Pillow makes gray of this layout without copying it first.
            pixels = np.asarray(Image.frombuffer(space, image.size, pixels).convert("L"))
        if space != "CMYK":
            return Picture.of_samples(pixels, orientation, note)
    except ValueError as warning:
        if _DAMAGE.search(str(warning)) or _skips_a_restart(content):
            raise PhotoError(f"is truncated or damaged ({warning})") from None
        if _LEFT_OVER.search(str(warning)):
            note = "has bytes left over after its picture: padding, or a sign of damage"
    return Picture.of_image(image, orientation, note)


def _has_further_photos(image: Any) -> bool:
    """Whether an MPO file holds another view, and not only previews or maps of depth or gain."""
    first = image.size, image.mode
    for number, entry in enumerate(image.mpinfo[_MP_ENTRIES][1:], 1):
        kind = entry["Attribute"]["MPType"]
        if kind.startswith("Multi-Frame"):
            return True
        # An editor may have dropped a preview, and left its entry.
        with suppress(OSError, ValueError, SyntaxError):
            image.seek(number)
            if (image.size, image.mode) == first and "Thumbnail" not in kind:
                return True
    image.seek(0)
    return False


def _skips_a_restart(content: bytes) -> bool:
    """Restart markers count from 0 to 7, over and over. libjpeg stops at its first warning."""
    last_scan = content.rpartition(b"\xff\xda")[2].partition(b"\xff\xd9")[0]
    markers = b"".join(re.findall(rb"\xff([\xd0-\xd7])", last_scan))
    return any((later - earlier) % 8 != 1 for earlier, later in pairwise(markers))
