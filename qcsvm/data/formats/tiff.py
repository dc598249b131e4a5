"""TIFF. tifffile finds the page and reads deep samples, of which Pillow misreads several kinds."""

from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image

from qcsvm.core.arrays import Array
from qcsvm.data.formats.picture import SEVERAL_PAGES, PhotoError, Picture, require_within_limit

_GRAY = tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE
_MOST_PAGES = 16
# Programs widen a camera's samples to 32 bits, but no camera gives more than these.
_DEEPEST_CAMERA = 2**24


def read_tiff(file: BinaryIO, has_white_level: bool) -> Picture:
    with tifffile.TiffFile(file, name="photo.tif") as tiff:
        number, page = _photo_page(tiff)
        require_within_limit(page.imagewidth, page.imagelength)
        is_plain = page.photometric in (*_GRAY, tifffile.PHOTOMETRIC.RGB)
        if number is None or (is_plain and np.max(page.bitspersample) > 8):
            return _samples_of(page, tiff.filehandle.size, has_white_level)
    file.seek(0)
    image = Image.open(file, formats=["TIFF"])
    image.seek(number)
    image.load()  # which also turns it upright
    return Picture(image)


def _photo_page(tiff: Any) -> tuple[int | None, Any]:
    """The page that is no thumbnail, and its number unless it is nested in another."""
    pages: list[tuple[int | None, Any]] = []
    for number, page in enumerate(tiff.pages):
        if number == _MOST_PAGES:
            raise PhotoError(SEVERAL_PAGES)
        pages += [(number, page), *((None, nested) for nested in page.pages or ())]
    if not pages:
        raise PhotoError("is truncated")
    found, main = max(pages, key=lambda each: each[1].imagewidth * each[1].imagelength)
    others = [p for _, p in pages if not (p is main or p.is_reduced or p.is_mask)]
    if main.imagedepth > 1 or len(others) > 1 or not all(_is_thumbnail(p, main) for p in others):
        raise PhotoError(SEVERAL_PAGES)
    return found, main


def _is_thumbnail(page: Any, main: Any) -> bool:
    """Not every program marks its thumbnail as one."""
    scales = page.imagewidth / main.imagewidth, page.imagelength / main.imagelength
    return max(scales) <= 0.5 and max(scales) < 1.5 * min(scales)


def _samples_of(page: Any, file_size: int, has_white_level: bool) -> Picture:
    channels = 1 if page.photometric in _GRAY else 3
    if not channels <= page.samplesperpixel <= channels + 1 or page.dtype.kind not in "uif":
        raise PhotoError(
            f"holds {page.samplesperpixel} channels of {page.dtype}; save it as gray or RGB"
        )
    # tifffile would fill a missing strip with black.
    ends = np.add(page.dataoffsets, page.databytecounts)
    if len(ends) < np.prod(page.chunked) or min(page.databytecounts) == 0 or max(ends) > file_size:
        raise PhotoError("is truncated")
    samples = page.asarray(maxworkers=1)
    samples = np.moveaxis(samples, page.axes.index("S"), 2) if "S" in page.axes else samples
    samples = np.atleast_3d(samples)[..., :channels]
    # Not page.photometric, which says the same where the tag is missing.
    if page.tags.valueof("PhotometricInterpretation") == tifffile.PHOTOMETRIC.MINISWHITE:
        samples = _inverted(samples, page.bitspersample)
    orientation = int(page.tags.valueof("Orientation", 1))
    fills_range = samples.dtype.kind in "ui" and samples.itemsize == 4 and not has_white_level
    if fills_range and samples.max() > _DEEPEST_CAMERA:
        return Picture(samples, orientation, white=np.iinfo(samples.dtype).max)
    return Picture(samples, orientation)


def _inverted(samples: Array, bits: int) -> Array:
    if samples.dtype.kind == "f":
        return 1 - samples
    return samples.dtype.type(2 ** (bits - (samples.dtype.kind == "i")) - 1) - samples
