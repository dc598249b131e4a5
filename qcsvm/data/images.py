"""The one path from a file or a camera's array to pixels, for training and prediction alike.

Pixels are gray levels from 0 to 255: uint8 where that is exact, and float32 for deeper photos.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from PIL import Image, UnidentifiedImageError
from pydantic import AfterValidator
from xxhash import xxh3_128_hexdigest

from qcsvm.core.arrays import Array, slices
from qcsvm.core.limits import MAX_PIXELS
from qcsvm.core.records import Count, Positive, Stored
from qcsvm.data.formats.picture import TOO_LARGE, PhotoError, Picture, upright
from qcsvm.data.formats.reading import FORMATS, STRIP_PIXELS, read_picture

LUMA = np.array([0.299, 0.587, 0.114])
_WHITE_16_BITS = 65535.0
_SMALL_FILE_BYTES = 4_000_000


@dataclass(frozen=True)
class Photo:
    pixels: Array  # (height, width, channels)
    source_size: tuple[int, int]  # width and height before any resizing
    format: str
    note: str = ""  # what was lost or looks wrong, as a predicate
    pixels_hash: str = ""  # of the upright pixels before any resizing, whatever file held them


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
        with opened_picture(source, self.white_level is not None, not self.colour) as opened:
            return self._from_picture(*opened)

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
        return self._from_picture(Picture(frame[..., :3]), "array")

    def _from_picture(self, picture: Picture, file_format: str) -> Photo:
        content, note = picture.content, ""
        if isinstance(content, Image.Image):
            content = self._eight_bit_pixels(content)
        elif content.dtype == np.uint8 and content.shape[2] > 1 and not self.colour:
            content = self._eight_bit_pixels(Image.fromarray(content))
        pixels = upright(content, picture.orientation)
        height, width, channels = pixels.shape
        if self.size and self.size != (width, height) and not self.resize:
            raise PhotoError(
                f"is {width}×{height}, but the training photos are "
                f"{self.size[0]}×{self.size[1]}; train with data.size to resize photos"
            )
        # Before the resize, which would average away the noise that tells two shots apart.
        pixels_hash = _hash_of(pixels.repeat(3, 2) if self.colour and channels == 1 else pixels)
        if pixels.dtype != np.uint8:
            white = picture.white or self.white_of(pixels.dtype)
            pixels, note = self._deep_pixels(pixels, white)
        if self.size and self.size != pixels.shape[1::-1]:
            pixels = resized(pixels, self.size)
        if self.colour and channels == 1:
            pixels = pixels.repeat(3, axis=2)
        pixels = np.ascontiguousarray(pixels)
        return Photo(pixels, (width, height), file_format, note or picture.note, pixels_hash)

    def _deep_pixels(self, samples: Array, white: float) -> tuple[Array, str]:
        """On the scale from 0 to 255, by a factor that the content cannot change.

        Each strip is narrowed to `size` at once, so a large photo is never whole in floats.
        """
        height, width, channels = samples.shape
        strips = [samples[rows] for rows in slices(height, STRIP_PIXELS // width)]
        # 257·v and v/255 must take the very path of the 8-bit v, rounding in a resize included.
        is_exact = all(_is_eight_bit(_levels(strip, white)) for strip in strips)
        done, is_bright = [], False
        for strip in strips:
            levels = _levels(strip, white)
            is_bright |= bool(levels.max() > 255)
            if is_exact:
                levels = np.rint(levels).astype(np.uint8)
            if channels > 1 and not self.colour and is_exact:
                levels = self._eight_bit_pixels(Image.fromarray(levels))
            elif channels > 1 and not self.colour:
                levels = (levels @ LUMA[:, None]).astype(np.float32)
            done.append(resized(levels, (self.size[0], len(strip))) if self.size else levels)
        note = f"is brighter than the white level of {white:g}; set data.white_level"
        return np.concatenate(done), note * is_bright

    def _eight_bit_pixels(self, image: Image.Image) -> Array:
        mode = "RGB" if self.colour else "L"
        if image.mode != mode:
            # Alpha is ignored: cameras fill that channel with anything.
            image.info.pop("transparency", None)
            image = image.convert(mode)
        return np.asarray(image).reshape(image.height, image.width, -1)


@contextmanager
def opened_picture(
    source: Path | bytes, has_white_level: bool, wants_gray: bool = False
) -> Iterator[tuple[Picture, str]]:
    """And its format. Whatever goes wrong with it becomes a PhotoError."""
    try:
        with _opened(source) as file:
            yield read_picture(file, has_white_level, wants_gray)
    except UnidentifiedImageError:
        raise PhotoError(f"is not a readable {', '.join(FORMATS)} image") from None
    except Image.DecompressionBombError:
        raise PhotoError(TOO_LARGE) from None
    except PhotoError:
        raise
    # The decoders report damage through many exception types.
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise PhotoError(f"cannot be read: {cause}") from error


def _opened(source: Path | bytes) -> BinaryIO:
    """Never a path: Pillow would map a plain TIFF into memory, and scramble one that is turned."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    # One read for a small file, because threads queue for Python's lock after each.
    is_small = 0 < source.stat().st_size < _SMALL_FILE_BYTES
    return io.BytesIO(source.read_bytes()) if is_small else source.open("rb")


def _hash_of(samples: Array) -> str:
    if samples.dtype.kind == "u" and samples.itemsize == 2:
        # 257·v is the 8-bit v. One row rules that out for nearly every deep photo.
        is_eight_bit = not ((samples[len(samples) // 2] % 257).any() or (samples % 257).any())
        samples = samples.astype(np.uint8 if is_eight_bit else np.uint16, copy=False)
    return xxh3_128_hexdigest(np.ascontiguousarray(samples).data)


def _levels(samples: Array, white: float) -> Array:
    with np.errstate(over="ignore"):
        levels = (samples.astype(np.float64) * 255 / white).astype(np.float32)
    if not np.isfinite(levels).all():
        raise PhotoError("holds values that are not finite numbers")
    return levels


def _is_eight_bit(levels: Array) -> bool:
    is_in_range = levels.min() >= 0 and levels.max() <= 255
    return bool(is_in_range and np.abs(levels - np.rint(levels)).max() < 1e-4)


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    """Bilinear with antialiasing, channel by channel, to (width, height)."""
    # Pillow does three 8-bit channels at once, to the same result in half the time.
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    planes = []
    for plane in [pixels] if is_rgb else np.moveaxis(pixels, 2, 0):
        image = Image.fromarray(plane)
        # Across and then down: each pass rounds, and Pillow's own order varies by version.
        for step in ((size[0], image.height), size):
            image = image.resize(step, Image.Resampling.BILINEAR)
        planes.append(np.asarray(image))
    return np.dstack(planes)


def size_with_area(width: int, height: int, area: int) -> tuple[int, int]:
    """The same shape with about `area` pixels, or as it is if that is fewer."""
    factor = min(1.0, (area / (width * height)) ** 0.5)
    return max(1, round(width * factor)), max(1, round(height * factor))


def as_image(pixels: Array, white: float = 255.0) -> Image.Image:
    """Pixels as an 8-bit picture to show."""
    if pixels.dtype != np.uint8:
        pixels = np.rint(np.clip(pixels * (255 / white), 0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
