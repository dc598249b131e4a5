"""Reading the raw samples of an image file, whose format is recognised by its content.

Pillow reads most formats. PNG, JPEG and deep TIFF go through other libraries, because Pillow loses
their depth or overlooks their damage.
"""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from struct import Struct
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from PIL import Image

from qcsvm.core.arrays import Array
from qcsvm.data.formats.picture import (
    SEVERAL_PAGES,
    PhotoError,
    Picture,
    orientation_of,
    require_within_limit,
)

FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"acTL", b"eXIf", b"exif", b".xmp")  # signs of an animation or an orientation
_DEPTH_LOST = "is 16-bit colour, read at 8 bits; set data.white_level to keep its depth"
_MP_ENTRIES = 0xB002  # the tag that lists the pictures of an MPO file
# These warnings of libjpeg prove that a file is damaged.
_DAMAGE = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of rst", re.IGNORECASE)
# This warning proves nothing, because some working cameras pad their data.
_LEFT_OVER = re.compile(r"extraneous bytes before marker 0xd[0-79]")
_PNG_HEAD = Struct(">16xIIx?")  # the width, the height, and whether it is more than plain gray


def read_picture(file: BinaryIO, has_white_level: bool, wants_gray: bool) -> tuple[Picture, str]:
    """Decode an image file, and return its raw picture and the name of its format.

    16-bit colour is cut to 8 bits unless the user has set a white level. With `wants_gray`, a
    colour JPEG may be returned as gray, which is faster.
    """
    head = file.read(_PNG_HEAD.size)
    file.seek(0)
    if head.startswith(_PNG_START) and len(head) == _PNG_HEAD.size:
        width, height, is_colour = _PNG_HEAD.unpack(head)
        require_within_limit(width, height)
        picture, file_format = _png(file), "PNG"
    elif head.startswith(_TIFF_STARTS):
        from qcsvm.data.formats.tiff import read_tiff

        picture, file_format = read_tiff(file, has_white_level), "TIFF"
        is_colour = picture.samples.shape[2] == 3
    else:
        image = Image.open(file, formats=FORMATS)
        require_within_limit(*image.size)
        picture, file_format = _decoded(image, file, wants_gray), image.format or ""
        is_colour = len(image.getbands()) > 1
    if is_colour and picture.samples.dtype == np.uint16 and not has_white_level:
        high_bytes = (picture.samples >> 8).astype(np.uint8)
        picture = replace(picture, samples=high_bytes, note=_DEPTH_LOST)
    return picture, file_format


def header_of(path: str) -> tuple[tuple[int, int], int]:
    """Return a photo's upright (width, height) and its EXIF orientation, without decoding it.

    An unreadable file gives ((1, 1), 1). It is reported later, when it is decoded.
    """
    try:
        with Image.open(path, formats=FORMATS) as image:
            orientation, _ = orientation_of(image)
            # Pillow already reports the upright size of a TIFF.
            is_on_its_side = orientation >= 5 and image.format != "TIFF"
            return (image.size[::-1] if is_on_its_side else image.size), orientation
    except Exception:  # Pillow reports damage through many exception types
        return (1, 1), 1


def _decoded(image: Any, file: BinaryIO, wants_gray: bool) -> Picture:
    """Return the picture of a file that Pillow has opened, and that is neither PNG nor TIFF."""
    if image.format in ("JPEG", "MPO"):
        return _jpeg(image, file, wants_gray)
    if getattr(image, "is_animated", False):
        raise PhotoError(SEVERAL_PAGES)
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return _netpbm_with_its_own_white(image, file)
    image.load()
    return Picture.of_image(image, *orientation_of(image))


def _png(file: BinaryIO) -> Picture:
    """Decode a PNG file with libpng.

    Pillow would drop the low byte of 16-bit colour, and accept a file that lacks rows.
    """
    from imagecodecs import png_decode

    content, orientation, note = file.read(), 1, ""
    # Opening a small file in Pillow adds half to the time, so do it only if there is metadata.
    if any(mark in content for mark in _PNG_METADATA):
        image = Image.open(file, formats=["PNG"])
        if getattr(image, "is_animated", False):
            raise PhotoError(SEVERAL_PAGES)
        orientation, note = orientation_of(image)
    return Picture.of_samples(png_decode(content), orientation, note)


def _netpbm_with_its_own_white(image: Any, file: BinaryIO) -> Picture:
    """Decode a PGM or PPM file whose header states an unusual white, such as 4095 for 12 bits.

    The samples are stretched to the full range of 8 or 16 bits.
    """
    codec, _, offset, header = image.tile[0]
    largest = header[1] if isinstance(header, tuple) else 1
    if image.mode != "I":
        note = "is 16-bit colour, read at 8 bits; save it as plain gray" if largest > 255 else ""
        return Picture.of_image(image, note=note)
    samples: Array
    if codec == "ppm":
        # Pillow would stretch these in a Python loop, which takes a second for a million pixels.
        file.seek(offset)
        stored = np.asarray(Image.frombytes("I;16B", image.size, file.read()))
        samples = np.rint(np.minimum(stored / largest, 1) * 65535).astype(np.uint16)
    else:
        samples = np.asarray(image)
    return Picture(samples[..., None], white=None if largest == 65535 else 65535)


def _jpeg(image: Image.Image, file: BinaryIO, wants_gray: bool) -> Picture:
    """Decode a JPEG file strictly, so that a truncated or damaged one raises PhotoError."""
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
    """Return whether a multi-picture JPEG holds a second photo, not just previews or depth maps."""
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
    """Return whether a JPEG's restart markers are out of sequence, which shows lost data.

    The markers count from 0 to 7, over and over. They are checked here because libjpeg reports only
    its first warning.
    """
    last_scan = content.rpartition(b"\xff\xda")[2].partition(b"\xff\xd9")[0]
    markers = b"".join(re.findall(rb"\xff([\xd0-\xd7])", last_scan))
    return any((later - earlier) % 8 != 1 for earlier, later in pairwise(markers))
