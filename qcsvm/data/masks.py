"""Masks that mark the defects in a photo, read from image files or drawn from polygons."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.errors import QcsvmError
from qcsvm.data.formats import FORMATS, orientation_of, upright

# An outline is a polygon. Its corners are (x, y), as fractions of the photo's width and height.
Outline = tuple[tuple[float, float], ...]
Colour = tuple[int, ...]
# JPEG compression moves the black and white of a mask by up to this many gray levels.
_JPEG_RIPPLE = 32
# A PNG file smaller than this is no photo, since camera noise does not compress so well.
_FLAT_BYTES_PER_PIXEL = 0.02


class MaskSource(Protocol):
    """Anything from which a photo's defect mask can be read."""

    def read(self, size: tuple[int, int]) -> Mask:
        """Return a mask that is True on defects, for an upright photo of this (width, height)."""


@dataclass(frozen=True)
class MaskFiles:
    """A defect mask that is stored in image files, in which any value above 0 marks a defect.

    Some data sets have a file for each defect of a photo, so the files are joined.
    """

    paths: tuple[str, ...]
    # If a label map names the background's colours, then every other colour marks a defect.
    background: tuple[Colour, ...] = ()

    def read(self, size: tuple[int, int]) -> Mask:
        return np.any(
            [_scaled(_marked(path, self.background), size) for path in self.paths], axis=0
        )

    def is_empty(self) -> bool:
        return not any(_marked(path, self.background).any() for path in self.paths)


@dataclass(frozen=True)
class Outlines:
    """A defect mask that is given as polygons, as labelling tools export it."""

    outlines: tuple[Outline, ...]
    # This is the photo's EXIF orientation, if the tool ignored it and showed the photo unturned.
    orientation: int = 1

    def read(self, size: tuple[int, int]) -> Mask:
        size = size[::-1] if self.orientation >= 5 else size
        canvas = Image.new("1", size)
        for outline in self.outlines:
            corners = np.array(outline) * size
            # Pillow also fills the pixels on an outline, so draw half a pixel inside it.
            middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
            inner = corners - np.clip(corners - middle, -0.5, 0.5)
            pixels = np.clip(np.floor(inner), 0, np.array(size) - 1)
            ImageDraw.Draw(canvas).polygon(pixels.ravel().tolist(), fill=1, outline=1)
        return np.ascontiguousarray(upright(np.array(canvas), self.orientation))


def box(left: float, top: float, width: float, height: float) -> Outline:
    """Return the four corners of an axis-aligned rectangle."""
    right, bottom = left + width, top + height
    return (left, top), (right, top), (right, bottom), (left, bottom)


def is_flat(path: str) -> bool:
    """Return whether an image file consists of a few uniform areas, as a mask does."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            area = image.width * image.height
            if image.format == "PNG" and os.path.getsize(path) < _FLAT_BYTES_PER_PIXEL * area:
                return True
            values = _values(image)
    except Exception:  # what cannot be read counts as a photo, so that it is reported
        return False
    sample = values.ravel()[:: max(1, area // 50_000) | 1]
    return bool(np.sort(np.unique(sample, return_counts=True)[1])[-4:].sum() > 0.85 * sample.size)


def _values(image: Image.Image) -> Array:
    """Return one number for each pixel of a mask image, which is 0 on the background."""
    if image.format == "JPEG":
        values = np.asarray(image.convert("RGB")).max(axis=2)
        values[values < _JPEG_RIPPLE] = 0
        values[values > 255 - _JPEG_RIPPLE] = 255
        return values
    if "A" in image.getbands() and np.ptp(alpha := np.asarray(image.getchannel("A"))):
        return alpha
    starts_black = image.mode == "P" and not any((image.getpalette() or [])[:3])
    if starts_black or (image.mode != "P" and len(image.getbands()) == 1):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))[..., :3].max(axis=2)


def _marked(path: str, background: tuple[Colour, ...]) -> Mask:
    """Read a mask file, and return an upright boolean array that is True on defects."""
    try:
        with open(path, "rb") as file, Image.open(file, formats=FORMATS) as image:
            if background and image.format != "JPEG":
                colours = np.asarray(image.convert("RGBA"))[..., :3]
                marked = np.all([(colours != colour).any(axis=2) for colour in background], axis=0)
            else:
                # JPEG blurs a mask's edge, whose true position is at half of white.
                marked = _values(image) > (127 if image.format == "JPEG" else 0)
            return upright(marked, orientation_of(image)[0])
    # Pillow's decoders report damage through many exception types.
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise QcsvmError(f"The mask {path} cannot be read: {cause}. Mend or remove it.") from error


def _scaled(marked: Mask, size: tuple[int, int]) -> Mask:
    """Return a mask resized to (width, height). Even a defect of one pixel survives shrinking."""
    if marked.shape == size[::-1]:
        return marked
    return np.asarray(Image.fromarray(np.float32(marked)).resize(size, Image.Resampling.BOX)) > 0
