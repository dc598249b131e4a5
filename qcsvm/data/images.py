"""Turning an image file or a camera's array into pixels, in training and prediction alike.

Pixels are levels from 0 to 255: uint8 where that is exact, and float32 for deeper photos.
"""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from PIL import Image, UnidentifiedImageError
from pydantic import AfterValidator, model_validator
from xxhash import xxh3_128_hexdigest

from qcsvm.core.arrays import Array, slices
from qcsvm.core.records import Count, Stored
from qcsvm.core.size_limits import MAX_PIXELS
from qcsvm.data.formats import FORMATS, TOO_LARGE, PhotoError, Picture, read_picture, upright

# These are the weights of red, green and blue in gray (ITU-R BT.601).
LUMA = np.array([0.299, 0.587, 0.114])
# A large photo is converted to floats in strips of this many pixels, to save memory.
STRIP_PIXELS = 1_000_000
_WHITE_16_BITS = 65535.0
_SMALL_FILE_BYTES = 4_000_000
# A photo's lattice has at least this many pixels along a side, and fewer than twice as many.
_LATTICE_SIDE = 96
_HIDDEN_PIXELS = "has transparent pixels, which are judged too; train with data.use_alpha"


@dataclass(frozen=True)
class Photo:
    """A decoded photo: its pixels, and what was learnt about its file."""

    pixels: Array  # (height, width, channels)
    source_size: tuple[int, int]  # width and height before any resizing
    format: str
    note: str = ""  # what was lost or looks wrong, worded to follow the photo's name
    pixels_hash: str = ""  # of the upright pixels before any resizing, whatever file held them
    # These are some of the same pixels, evenly spaced, with their sensor noise as it was.
    lattice: Array | None = None


def within_pixel_limit(size: tuple[int, int]) -> tuple[int, int]:
    """Return a (width, height) unchanged, or raise ValueError if it has too many pixels."""
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"is above the limit of {MAX_PIXELS:,} pixels")
    return size


Size = Annotated[tuple[Count, Count], AfterValidator(within_pixel_limit)]


def require_levels(black: float, white: float | None) -> None:
    """Raise ValueError unless the black and white levels of deep photos make a valid range."""
    if white is None and black:
        raise ValueError("black_level needs a white_level")
    if white is not None and white <= black:
        raise ValueError(f"white_level must be above black_level, which is {black:g}")


class Decoding(Stored):
    """The settings that turn an image file into pixels: size, colour, bit depth and transparency.

    A model stores them, so that new photos are decoded exactly as its training photos were.
    """

    kind = "photos"
    size: Size | None = None  # width and height; None accepts any size
    resize: bool = False  # whether a photo of another size is resized, instead of refused
    colour: bool = False
    white_level: float | None = None
    black_level: float = 0.0
    use_alpha: bool = False
    any_length: bool = False  # a photo may be longer or shorter than `size` along its long side

    @model_validator(mode="after")
    def _black_is_below_white(self) -> Self:
        require_levels(self.black_level, self.white_level)
        return self

    def white_of(self, dtype: DTypeLike) -> float:
        """Return the sample value that stands for white in pictures of this data type."""
        if np.dtype(dtype) == np.uint8:
            return 255.0
        if self.white_level is not None:
            return self.white_level
        return 1.0 if np.dtype(dtype).kind == "f" else _WHITE_16_BITS

    def read(self, source: Path | bytes) -> Photo:
        """Decode an image file, given by its path or its content.

        Raise PhotoError if that fails.
        """
        with self.opened(source) as opened:
            return self.from_picture(*opened)

    def opened(self, source: Path | bytes) -> AbstractContextManager[tuple[Picture, str]]:
        """Decode an image file, and yield its raw picture and format for `from_picture`."""
        return opened_picture(source, self.white_level is not None, not self.colour)

    def from_array(self, values: ArrayLike) -> Photo:
        """Convert a camera frame to a photo, just as if it had been read from a file.

        The frame is (height, width), or has 1, 3 (RGB) or 4 (RGBA) channels last.
        """
        try:
            array = np.asarray(values)
        except ValueError:
            raise PhotoError("is not a rectangular array") from None
        frame = array[..., None] if array.ndim == 2 else array
        if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
            raise PhotoError(f"has the shape {array.shape}, not (height, width[, channels])")
        if frame.dtype.kind != "f" and frame.dtype.str[1:] not in ("u1", "u2"):
            raise PhotoError(f"holds {frame.dtype}, not uint8, uint16 or floats")
        return self.from_picture(Picture.of_samples(frame), "array")

    def size_for(self, width: int, height: int) -> tuple[int, int]:
        """Return the (width, height) at which a photo of this size is judged.

        Raise PhotoError if its size differs from that of the training photos, and may not.
        """
        if self.size is None or self.resize or self.size == (width, height):
            return self.size or (width, height)
        advice = "train with data.size to resize photos, or with data.any_length for strips"
        if self.any_length:
            across = min(self.size)
            if (width, height)[self.size.index(across)] == across == min(width, height):
                return width, height
            advice = f"only their length may differ, from {across} pixels upwards"
        raise PhotoError(
            f"is {width}×{height}, but the training photos are "
            f"{self.size[0]}×{self.size[1]}; {advice}"
        )

    def from_picture(self, picture: Picture, file_format: str) -> Photo:
        """Convert a file's raw picture to a photo of these settings' size, colour and levels."""
        pixels = picture.on_black() if self.use_alpha else picture.samples
        note = _HIDDEN_PIXELS if not self.use_alpha and picture.is_cut_out else picture.note
        if pixels.dtype == np.uint8:
            pixels = self._gray_unless_colour(pixels)
        pixels = upright(pixels, picture.orientation)
        height, width, channels = pixels.shape
        size = self.size_for(width, height)
        # Hash before resizing, which would average away the noise that tells two shots apart.
        pixels_hash = _hash_of(pixels.repeat(3, 2) if self.colour and channels == 1 else pixels)
        down, across = (max(side // _LATTICE_SIDE, 1) for side in (height, width))
        lattice = np.ascontiguousarray(pixels[::down, ::across])
        if pixels.dtype != np.uint8:
            white = picture.white or self.white_of(pixels.dtype)
            pixels, is_bright = self._deep_pixels(pixels, white, size[0])
            if is_bright:
                note = f"is brighter than the white level of {white:g}; set data.white_level"
        if size != pixels.shape[1::-1]:
            pixels = resized(pixels, size)
        if self.colour and channels == 1:
            pixels = pixels.repeat(3, axis=2)
        pixels = np.ascontiguousarray(pixels)
        return Photo(pixels, (width, height), file_format, note, pixels_hash, lattice)

    def _deep_pixels(self, samples: Array, white: float, width: int) -> tuple[Array, bool]:
        """Scale deep samples to levels from 0 to 255, and also return whether any exceeds 255.

        The scale depends on the white level alone, never on the content. Each strip is resized to
        `width` at once, so a large photo is never held whole in floats.
        """
        strips = [samples[rows] for rows in slices(len(samples), STRIP_PIXELS // samples.shape[1])]
        # An 8-bit value v that was saved as 257·v or as v/255 must give the same pixels as v, so
        # such photos go back to uint8 and are rounded alike when they are resized.
        is_exact = all(_is_eight_bit(self._levels(strip, white)) for strip in strips)
        done, is_bright = [], False
        for strip in strips:
            levels = self._levels(strip, white)
            is_bright |= bool(levels.max() > 255)
            levels = self._gray_unless_colour(
                np.rint(levels).astype(np.uint8) if is_exact else levels
            )
            done.append(resized(levels, (width, len(strip))) if self.resize else levels)
        return np.concatenate(done), is_bright

    def _levels(self, samples: Array, white: float) -> Array:
        """Map samples linearly to float32, so that black is 0 and `white` is 255."""
        with np.errstate(over="ignore"):
            above_black = samples.astype(np.float64) - self.black_level
            levels = (above_black * 255 / (white - self.black_level)).astype(np.float32)
        if not np.isfinite(levels).all():
            raise PhotoError("holds values that are not finite numbers")
        # A height map has 0 where it has no reading, which may lie far below black.
        return levels.clip(0) if self.black_level else levels

    def _gray_unless_colour(self, pixels: Array) -> Array:
        """Return the pixels as gray levels, unless the settings keep colour."""
        if self.colour or pixels.shape[2] == 1:
            return pixels
        if pixels.dtype != np.uint8:
            return (pixels @ LUMA[:, None]).astype(np.float32)
        return np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).convert("L"))[..., None]


@contextmanager
def opened_picture(
    source: Path | bytes, has_white_level: bool, wants_gray: bool = False
) -> Iterator[tuple[Picture, str]]:
    """Open an image file, and yield its raw picture and the name of its format.

    Any failure, also inside the `with` block, is raised as a PhotoError.
    """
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
    """Return a file object for an image's path or content.

    Pillow must never get the path itself. It would map an uncompressed TIFF into memory, and
    scramble one that has an orientation tag.
    """
    if isinstance(source, bytes):
        return io.BytesIO(source)
    # A small file is read in one call, because a thread waits for Python's lock after each read.
    is_small = 0 < source.stat().st_size < _SMALL_FILE_BYTES
    return io.BytesIO(source.read_bytes()) if is_small else source.open("rb")


def _hash_of(samples: Array) -> str:
    """Return a hash of the samples, which is the same for 8-bit values stretched to 16 bits."""
    if samples.dtype.kind != "f" and samples.itemsize > 1:
        # A stretched value is a multiple of 257. One row rules that out for most deep photos.
        is_eight_bit = not ((samples[len(samples) // 2] % 257).any() or (samples % 257).any())
        samples = samples.astype(np.uint8 if is_eight_bit else np.uint16, copy=False)
    return xxh3_128_hexdigest(np.ascontiguousarray(samples).data)


def _is_eight_bit(levels: Array) -> bool:
    """Return whether all levels are whole numbers from 0 to 255, up to rounding errors."""
    is_in_range = levels.min() >= 0 and levels.max() <= 255
    return bool(is_in_range and np.abs(levels - np.rint(levels)).max() < 1e-4)


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    """Return a picture resized to (width, height), by bilinear interpolation with antialiasing."""
    # Pillow does three 8-bit channels at once, to the same result in half the time.
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    planes = []
    for plane in [pixels] if is_rgb else np.moveaxis(pixels, 2, 0):
        image = Image.fromarray(plane)
        # The order is fixed here, since each pass rounds and Pillow's order varies by version.
        for step in ((size[0], image.height), size):
            image = image.resize(step, Image.Resampling.BILINEAR)
        planes.append(np.asarray(image))
    return np.dstack(planes)


def size_with_area(width: int, height: int, area: int) -> tuple[int, int]:
    """Return a (width, height) shrunk to about `area` pixels, with its aspect ratio kept.

    A size that is already smaller is returned unchanged.
    """
    factor = min(1.0, (area / (width * height)) ** 0.5)
    return max(1, round(width * factor)), max(1, round(height * factor))


def as_image(pixels: Array, white: float = 255.0) -> Image.Image:
    """Return pixels as an 8-bit Pillow image for display, in which the level `white` is 255."""
    if pixels.dtype != np.uint8:
        pixels = np.rint(np.clip(pixels * (255 / white), 0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
