"""PGM and PPM whose white is not 255 or 65535, which Pillow scales a sample at a time."""

from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from qcsvm.data.formats.picture import PhotoError, Picture


def read_netpbm(image: Image.Image, file: BinaryIO, tile: Any) -> Picture:
    """To the very values that Pillow gives."""
    _, _, offset, (_, largest) = tile
    shape = image.height, image.width, len(image.getbands())
    stored = np.dtype(">u2" if largest > 255 else "u1")
    file.seek(offset)
    content = file.read(size := int(np.prod(shape)) * stored.itemsize)
    if len(content) < size:
        raise PhotoError("is truncated")
    white = 65535 if image.mode == "I" else 255
    scaled = np.minimum(np.rint(np.arange(256**stored.itemsize) / largest * white), white)
    samples = scaled.astype(np.min_scalar_type(white))[np.frombuffer(content, stored)]
    is_cut = largest > 255 and white == 255
    note = "is 16-bit colour, read at 8 bits; save it as plain gray to keep its depth" * is_cut
    return Picture(samples.reshape(shape), white=white, note=note)
