"""Photos and maps as pictures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from PIL.ImageColor import getrgb

from qcsvm.core.arrays import Array
from qcsvm.data.images import as_image, resized, size_with_area

_THUMBNAIL_AREA = 200 * 200
_VIRIDIS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
BLUE_TO_RED = ("#053061", "#4393c3", "#f7f7f7", "#d6604d", "#67001f")
_ORANGES = ("#fff5eb", "#fdc590", "#f16913")


@dataclass(frozen=True)
class Shown:
    uri: str
    caption: str
    name: str = ""


def data_uri(image: Image.Image, file_format: str = "PNG") -> str:
    content = io.BytesIO()
    image.save(content, file_format, quality=88)
    return (
        f"data:image/{file_format.lower()};base64,{base64.b64encode(content.getvalue()).decode()}"
    )


def thumbnail_uri(picture: Array) -> str:
    size = size_with_area(picture.shape[1], picture.shape[0], _THUMBNAIL_AREA)
    # Photos of 10 or 12 bits in 16 would be nearly black.
    white = 255 if picture.dtype == np.uint8 else max(float(picture.max()), 1e-6)
    return data_uri(as_image(resized(picture, size), white), "JPEG")


def _along(ramp: Sequence[str], shares: ArrayLike) -> Array:
    """Red, green and blue, in a last axis, for values from 0 to 1."""
    stops, channels = np.linspace(0, 1, len(ramp)), np.transpose([getrgb(each) for each in ramp])
    values = np.stack([np.interp(np.asarray(shares), stops, each) for each in channels], axis=-1)
    return np.rint(np.nan_to_num(values)).astype(np.uint8)


def coloured(shares: Array, ramp: Sequence[str] = _VIRIDIS) -> Image.Image:
    """Values from 0 to 1 as a picture; by default, from dark violet to yellow."""
    return Image.fromarray(_along(ramp, shares))


def shade(share: float) -> str:
    """The CSS colour of a heat map's cell, light enough to read black text on."""
    return f"#{_along(_ORANGES, share).tobytes().hex()}"
