"""The one path from a file or a camera's array to pixels, for training and prediction alike.

Pixels are gray levels from 0 to 255: uint8 where that is exact, and float32 for deeper photos.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pydantic import AfterValidator

from qcsvm.base.arrays import Array
from qcsvm.base.errors import QcsvmError
from qcsvm.base.limits import MAX_PIXELS
from qcsvm.base.records import Count, Positive, Stored

FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP")
LUMA = np.array([0.299, 0.587, 0.114])
_WHITE_16_BITS = 65535.0
_SMALL_FILE_BYTES = 4_000_000


class PhotoError(QcsvmError):
    """A photo cannot be used. The message is a predicate, to follow the photo's name."""


@dataclass(frozen=True)
class Photo:
    pixels: Array  # (height, width, channels)
    source_size: tuple[int, int]  # width and height before any resizing
    format: str
    note: str = ""  # what was lost or looks wrong, as a predicate


def within_pixel_limit(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"is above the limit of {MAX_PIXELS:,} pixels")
    return size


Size = Annotated[tuple[Count, Count], AfterValidator(within_pixel_limit)]


class Decoding(Stored):
    """How photos become pixels."""

    kind = "photos"
    size: Size | None = None
    resize: bool = False
    colour: bool = False
    white_level: Positive | None = None

    def white_of(self, dtype: DTypeLike) -> float:
        if np.dtype(dtype) == np.uint8:
            return 255.0
        return self.white_level or (1.0 if np.dtype(dtype).kind == "f" else _WHITE_16_BITS)

    def read(self, source: Path | bytes) -> Photo:
        try:
            with _opened(source) as file, Image.open(file, formats=FORMATS) as image:
                return self._decode(image)
        except UnidentifiedImageError:
            raise PhotoError(f"is not a readable {', '.join(FORMATS)} image") from None
        except Image.DecompressionBombError:
            raise PhotoError(f"has more than the limit of {MAX_PIXELS:,} pixels") from None
        except PhotoError:
            raise
        # Pillow's decoders report damage through many exception types.
        except Exception as error:
            cause = getattr(error, "strerror", None) or error
            raise PhotoError(f"cannot be read: {cause}") from error

    def from_array(self, values: ArrayLike) -> Photo:
        """A camera frame: (height, width), or with 1, 3 (RGB) or 4 (RGBA) channels last."""
        try:
            array = np.asarray(values)
        except ValueError:
            raise PhotoError("is not a rectangular array") from None
        frame = array[..., None] if array.ndim == 2 else array
        if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
            raise PhotoError(f"has the shape {array.shape}, not (height, width[, channels])")
        if frame.dtype.kind != "f" and frame.dtype.str[1:] not in ("u1", "u2"):
            raise PhotoError(f"holds {frame.dtype}, not uint8, uint16 or floats")
        note = ""
        if frame.dtype != np.uint8:
            frame, note = _to_levels(frame[..., :3], self.white_of(frame.dtype))
        if frame.shape[2] > 1 and frame.dtype == np.uint8:
            frame = self._eight_bit_pixels(Image.fromarray(frame))
        elif frame.shape[2] > 1 and not self.colour:
            frame = (frame @ LUMA[:, None]).astype(np.float32)
        return self._finish(frame, "array", note)

    def _decode(self, image: Image.Image) -> Photo:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # The further frames of a camera's JPEG (MPO) are previews of the first.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise PhotoError("holds several pages or frames; save each as a file of its own")
        stored_bits, own_white = _declared_depth(image)
        file_format = image.format or ""
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F" or image.mode.startswith("I"):
            samples = np.asarray(image)[..., None]
            pixels, note = _to_levels(samples, own_white or self.white_of(samples.dtype))
            return self._finish(pixels, file_format, note)
        lost = "is 16-bit colour, read at 8 bits; save it as plain gray to keep its depth"
        return self._finish(
            self._eight_bit_pixels(image), file_format, lost if stored_bits > 8 else ""
        )

    def _eight_bit_pixels(self, image: Image.Image) -> Array:
        mode = "RGB" if self.colour else "L"
        if image.mode != mode:
            # Alpha is ignored: cameras fill that channel with anything.
            image.info.pop("transparency", None)
            image = image.convert(mode)
        return np.asarray(image).reshape(image.height, image.width, -1)

    def _finish(self, pixels: Array, file_format: str, note: str) -> Photo:
        height, width, channels = pixels.shape
        if self.size is not None and self.size != (width, height):
            if not self.resize:
                raise PhotoError(
                    f"is {width}×{height}, but the training photos are "
                    f"{self.size[0]}×{self.size[1]}; train with data.size to resize photos"
                )
            pixels = resized(pixels, self.size)
        if self.colour and channels == 1:
            pixels = pixels.repeat(3, axis=2)
        return Photo(pixels, (width, height), file_format, note)


def _opened(source: Path | bytes) -> BinaryIO:
    """Never a path: Pillow would map a plain TIFF into memory, and scramble one that is turned."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    # One read for a small file, because threads queue for Python's lock after each.
    is_small = 0 < source.stat().st_size < _SMALL_FILE_BYTES
    return io.BytesIO(source.read_bytes()) if is_small else source.open("rb")


def _declared_depth(image: Image.Image) -> tuple[int, float | None]:
    """Bits a sample in the file, which Pillow's mode hides, and white if the file fixes it."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0][3] if tiles else None
    if image.format == "PPM" and isinstance(arguments, tuple) and isinstance(arguments[1], int):
        largest = arguments[1]
        # Pillow has already stretched such a file's own maximum to 65535.
        return largest.bit_length(), _WHITE_16_BITS if 255 < largest < 65535 else None
    is_deep = image.format in ("PNG", "TIFF") and ";16" in str(arguments)
    return (16 if is_deep else 8), None


def _to_levels(samples: Array, white: float) -> tuple[Array, str]:
    """Deep samples on the scale from 0 to 255, by a factor that the content cannot change."""
    with np.errstate(over="ignore"):
        levels = (samples.astype(np.float64) * 255 / white).astype(np.float32)
    if not np.isfinite(levels).all():
        raise PhotoError("holds values that are not finite numbers")
    if levels.max() > 255:
        return levels, f"is brighter than the white level of {white:g}; set data.white_level"
    # 257·v and v/255 must take the very path of the 8-bit v, rounding in a resize included.
    whole = np.rint(levels)
    if levels.min() >= 0 and np.abs(levels - whole).max() < 1e-4:
        return whole.astype(np.uint8), ""
    return levels, ""


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    """Bilinear with antialiasing, channel by channel, to (width, height)."""
    planes = []
    for plane in np.moveaxis(pixels, 2, 0):
        image = Image.fromarray(plane)
        # Across and then down: each pass rounds, and Pillow's own order varies by version.
        for step in ((size[0], image.height), size):
            image = image.resize(step, Image.Resampling.BILINEAR)
        planes.append(np.asarray(image))
    return np.stack(planes, axis=2)


def size_with_area(width: int, height: int, area: int) -> tuple[int, int]:
    """The same shape with about `area` pixels, or as it is if that is fewer."""
    factor = min(1.0, (area / (width * height)) ** 0.5)
    return max(1, round(width * factor)), max(1, round(height * factor))


def as_image(pixels: Array, white: float = 255.0) -> Image.Image:
    """Pixels as an 8-bit picture to show."""
    if pixels.dtype != np.uint8:
        pixels = np.rint(np.clip(pixels * (255 / white), 0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
