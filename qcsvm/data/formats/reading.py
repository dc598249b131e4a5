"""Choosing the reader for a file by its content."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image

from qcsvm.core.arrays import Array, slices
from qcsvm.data.formats.netpbm import read_netpbm
from qcsvm.data.formats.picture import (
    SEVERAL_PAGES,
    PhotoError,
    Picture,
    orientation_of,
    require_within_limit,
)

FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP")
STRIP_PIXELS = 1_000_000
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEPTH_LOST = "is 16-bit colour, read at 8 bits; set data.white_level to keep its depth"


def read_picture(file: BinaryIO, has_white_level: bool, wants_gray: bool) -> tuple[Picture, str]:
    """And the name of its format. Deep colour keeps its depth only with a white level."""
    is_tiff = file.read(4) in _TIFF_STARTS
    file.seek(0)
    if is_tiff:
        from qcsvm.data.formats.tiff import read_tiff

        picture = read_tiff(file, has_white_level)
        samples = picture.content
        is_deep_colour = isinstance(samples, np.ndarray) and samples.shape[2] == 3
        if is_deep_colour and np.asarray(samples).dtype == np.uint16 and not has_white_level:
            high_bytes = (np.asarray(samples) >> 8).astype(np.uint8)
            picture = replace(picture, content=high_bytes, note=_DEPTH_LOST)
        return picture, "TIFF"
    image = Image.open(file, formats=FORMATS)
    require_within_limit(*image.size)
    # The further frames of a camera's JPEG (MPO) are previews of the first.
    if image.format in ("JPEG", "MPO"):
        from qcsvm.data.formats.jpeg import read_jpeg

        return read_jpeg(image, file, wants_gray), image.format
    if getattr(image, "is_animated", False):
        raise PhotoError(SEVERAL_PAGES)
    return _by_pillow(image, file, has_white_level), image.format or ""


def _by_pillow(image: Image.Image, file: BinaryIO, has_white_level: bool) -> Picture:
    tiles = getattr(image, "tile", None)
    codec, arguments = (tiles[0][0], tiles[0][3]) if tiles else ("", None)
    if tiles and codec == "ppm":
        return read_netpbm(image, file, tiles[0])
    if image.format == "PNG" and arguments == "L" and (plain := _plain_gray_png(file)):
        return plain
    image.load()
    orientation, note = orientation_of(image)
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow has already stretched such a file's own maximum to 65535.
        is_stretched = codec == "ppm_plain" and arguments is not None and arguments[1] != 65535
        return Picture(_samples(image), orientation, 65535 if is_stretched else None, note)
    if not (image.format == "PNG" and ";16" in str(arguments)):
        return Picture(image, orientation, note=note)
    if not has_white_level:
        return Picture(image, orientation, note=_DEPTH_LOST)
    from imagecodecs import png_decode

    file.seek(0)
    samples = png_decode(file.read())
    return Picture(samples[..., : 3 if samples.shape[2] > 2 else 1], orientation, note=note)


def _plain_gray_png(file: BinaryIO) -> Picture | None:
    """By libpng, in about half of Pillow's time. Pillow gets what may be turned, or is damaged."""
    from imagecodecs import PngError, png_decode

    file.seek(0)
    content = file.read()
    if any(mark in content for mark in (b"eXIf", b"exif", b".xmp", b"tRNS")):
        return None
    try:
        return Picture(png_decode(content)[..., None])
    except PngError:
        return None


def _samples(image: Image.Image) -> Array:
    """By strips, because converting a whole image takes two more copies of it."""
    if image.width * image.height <= STRIP_PIXELS:
        return np.asarray(image)[..., None]
    samples = np.empty(image.size[::-1], np.asarray(image.crop((0, 0, 1, 1))).dtype)
    for rows in slices(image.height, STRIP_PIXELS // image.width):
        samples[rows] = image.crop((0, rows.start, image.width, rows.stop))
    return samples[..., None]
