"""TIFF. tifffile finds the page and reads deep samples, of which Pillow misreads several kinds."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image

from qcsvm.core.arrays import Array
from qcsvm.data.formats.picture import SEVERAL_PAGES, PhotoError, Picture, require_within_limit

_GRAY = tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE
# No camera gives samples above this value, though programs may store them in 32 bits.
_DEEPEST_CAMERA = 2**24


def read_tiff(file: BinaryIO, has_white_level: bool) -> Picture:
    """Decode the single photo in a TIFF file.

    tifffile finds the page and reads deep samples, of which Pillow misreads several kinds.
    """
    # OME's metadata also counts the planes that lie in other files.
    with tifffile.TiffFile(file, name="photo.tif", is_ome=False) as tiff:
        page = _photo_page(tiff)
        require_within_limit(page.imagewidth, page.imagelength)
        _require_all_strips(page, tiff.filehandle.size)
        is_plain = page.photometric in (*_GRAY, tifffile.PHOTOMETRIC.RGB)
        if page.is_subifd or (is_plain and np.max(page.bitspersample) > 8):
            return _samples_of(page, has_white_level)
    file.seek(0)
    image = Image.open(file, formats=["TIFF"])
    image.seek(page.index)
    image.load()  # which also turns it upright
    return Picture.of_image(image)


def _photo_page(tiff: Any) -> Any:
    """Return the one page of a TIFF that is not a thumbnail, and refuse a file with several.

    An ImageJ stack, which may keep all its frames in one page, is refused too.
    """
    if not tiff.pages:
        raise PhotoError("is truncated")
    levels = [x for x in tiff.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
    photo, *others = levels or tiff.series
    frames = (tiff.imagej_metadata or {}).get("images", 1)
    if others or frames > 1 or photo.size > photo.keyframe.size or photo.keyframe.imagedepth > 1:
        raise PhotoError(SEVERAL_PAGES)
    return photo.keyframe


def _require_all_strips(page: Any, file_size: int) -> None:
    """Refuse a TIFF page that lacks a strip or a tile, which the decoders would fill with black."""
    starts, lengths = page.dataoffsets, page.databytecounts
    is_listed = len(starts) == len(lengths) >= np.prod(page.chunked)
    if not (is_listed and all(starts) and all(lengths)) or max(np.add(starts, lengths)) > file_size:
        raise PhotoError("is truncated")


def _samples_of(page: Any, has_white_level: bool) -> Picture:
    """Read a gray or RGB TIFF page with tifffile, at its full bit depth."""
    channels = 1 if page.photometric in _GRAY else 3
    if not channels <= page.samplesperpixel <= channels + 1 or page.dtype.kind not in "uif":
        raise PhotoError(
            f"holds {page.samplesperpixel} channels of {page.dtype}; save it as gray or RGB"
        )
    stored = page.asarray(maxworkers=1)
    stored = np.moveaxis(stored, page.axes.index("S"), 2) if "S" in page.axes else stored
    picture = Picture.of_samples(stored, int(page.tags.valueof("Orientation", 1)))
    samples = picture.samples
    # The tag itself is read, because page.photometric also says this when the tag is missing.
    if page.tags.valueof("PhotometricInterpretation") == tifffile.PHOTOMETRIC.MINISWHITE:
        samples = _inverted(samples, page.bitspersample)
    is_wide = samples.dtype.kind in "ui" and samples.itemsize == 4 and not has_white_level
    fills_range = is_wide and samples.max() > _DEEPEST_CAMERA
    white = np.iinfo(samples.dtype).max if fills_range else None
    return replace(picture, samples=samples, white=white)


def _inverted(samples: Array, bits: int) -> Array:
    """Return the negative of samples that have this many bits."""
    if samples.dtype.kind == "f":
        return 1 - samples
    return samples.dtype.type(2 ** (bits - (samples.dtype.kind == "i")) - 1) - samples
