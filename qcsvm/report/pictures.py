"""Photos and maps as pictures."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image

from qcsvm.base.arrays import Array
from qcsvm.data.images import as_image, resized, size_with_area

_THUMBNAIL_AREA = 200 * 200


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


def coloured(shares: Array, colour_map: str) -> Image.Image:
    """Values from 0 to 1 through one of matplotlib's colour maps."""
    return Image.fromarray(colormaps[colour_map](shares, bytes=True)[..., :3])


def shade(share: float) -> str:
    """The CSS colour of a heat map's cell, light enough to read black text on."""
    red, green, blue, _ = colormaps["Oranges"](0.62 * share, bytes=True)
    return f"#{red:02x}{green:02x}{blue:02x}"
