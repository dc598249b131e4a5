"""Where in a photo its defects are: in a picture of their own, or outlined in a labelling tool."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.errors import QcsvmError
from qcsvm.data.formats.picture import orientation_of, upright
from qcsvm.data.formats.reading import FORMATS

# Corners as (x, y), in shares of the photo's width and height.
Outline = tuple[tuple[float, float], ...]
Colour = tuple[int, ...]
_JPEG_RIPPLE = 32
# No picture with a camera's noise in it packs this well without loss.
_FLAT_BYTES_A_PIXEL = 0.02


class MaskSource(Protocol):
    def read(self, size: tuple[int, int]) -> Mask:
        """True on a defect, as (height, width), for the upright photo of this (width, height)."""


@dataclass(frozen=True)
class MaskFiles:
    """Pictures in which any value above 0 is a defect. Some sets have one for each defect."""

    paths: tuple[str, ...]
    background: tuple[Colour, ...] = ()  # where a label map names it, any other colour is one

    def read(self, size: tuple[int, int]) -> Mask:
        return np.any(
            [_scaled(_marked(path, self.background), size) for path in self.paths], axis=0
        )

    def is_empty(self) -> bool:
        return not any(_marked(path, self.background).any() for path in self.paths)


@dataclass(frozen=True)
class Outlines:
    outlines: tuple[Outline, ...]
    orientation: int = 1  # the photo's, where they were drawn on it as it is stored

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
    right, bottom = left + width, top + height
    return (left, top), (right, top), (right, bottom), (left, bottom)


def is_flat(path: str) -> bool:
    """Whether a picture is a few plain areas, as a mask is and a photo is not."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            area = image.width * image.height
            if image.format == "PNG" and os.path.getsize(path) < _FLAT_BYTES_A_PIXEL * area:
                return True
            values = _values(image)
    except Exception:  # what cannot be read counts as a photo, so that it is reported
        return False
    sample = values.ravel()[:: max(1, area // 50_000) | 1]
    return bool(np.sort(np.unique(sample, return_counts=True)[1])[-4:].sum() > 0.85 * sample.size)


def _values(image: Image.Image) -> Array:
    """One number a pixel, which is 0 for the background."""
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
    try:
        with open(path, "rb") as file, Image.open(file, formats=FORMATS) as image:
            if background and image.format != "JPEG":
                colours = np.asarray(image.convert("RGBA"))[..., :3]
                marked = np.all([(colours != each).any(axis=2) for each in background], axis=0)
            else:  # half of white is where a lossy mask's edge was
                marked = _values(image) > (127 if image.format == "JPEG" else 0)
            return upright(marked, orientation_of(image)[0])
    # Pillow's decoders report damage through many exception types.
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise QcsvmError(f"The mask {path} cannot be read: {cause}. Mend or remove it.") from error


def _scaled(marked: Mask, size: tuple[int, int]) -> Mask:
    """A defect of one pixel survives shrinking."""
    if marked.shape == size[::-1]:
        return marked
    return np.asarray(Image.fromarray(np.float32(marked)).resize(size, Image.Resampling.BOX)) > 0
