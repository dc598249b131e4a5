"""What a file holds, before it is scaled, made gray or resized."""

from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.core.size_limits import MAX_PIXELS

# These two messages are worded to follow a photo's name.
SEVERAL_PAGES = "holds several pages or frames; save each as a file of its own"
TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels"


class PhotoError(QcsvmError):
    """An error that says why a photo cannot be used, worded to follow the photo's name."""


@dataclass(frozen=True)
class Picture:
    """The raw samples of an image file, before they are turned upright, scaled or made gray."""

    samples: Array  # (height, width, 1 or 3), of any depth
    orientation: int = 1  # as EXIF numbers them
    note: str = ""
    alpha: Array | None = None  # (height, width, 1)
    white: float | None = None  # the sample value of white, if the file states it

    @classmethod
    def of_samples(cls, samples: Array, orientation: int = 1, note: str = "") -> "Picture":
        """Make a picture from an array of gray or RGB samples, which may have alpha last."""
        samples = np.atleast_3d(samples)
        if samples.shape[2] in (2, 4):
            return cls(samples[..., :-1], orientation, note, samples[..., -1:])
        return cls(samples, orientation, note)

    @classmethod
    def of_image(cls, image: Image.Image, orientation: int = 1, note: str = "") -> "Picture":
        """Make a picture from a Pillow image of any mode."""
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        if image.mode not in (mode, "F") and not image.mode.startswith("I"):
            image = image.convert(mode)
        return cls.of_samples(np.asarray(image), orientation, note)

    @property
    def is_cut_out(self) -> bool:
        """Whether the alpha channel really makes some areas transparent and others opaque.

        Having an alpha channel is not enough, because cameras fill it with arbitrary values.
        """
        if self.alpha is None or self.alpha.min() > 0:
            return False
        opacity = _opacity(self.alpha[::4, ::4])
        return bool(opacity.max() == 1 and np.isin(opacity, (0, 1)).mean() > 0.5)

    def on_black(self) -> Array:
        """Return the samples blended onto a black background, according to their alpha."""
        if self.alpha is None:
            return self.samples
        shown = self.samples * _opacity(self.alpha)
        is_whole = self.samples.dtype.kind != "f"
        return (np.rint(shown) if is_whole else shown).astype(self.samples.dtype)


def _opacity(alpha: Array) -> Array:
    """Return an alpha channel as floats from 0 (transparent) to 1 (opaque)."""
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    return alpha.astype(np.float32) / opaque


def require_within_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise PhotoError(TOO_LARGE)


def orientation_of(image: Image.Image) -> tuple[int, str]:
    """Return an image's EXIF orientation (1 to 8), and a note if its EXIF data is damaged."""
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow reports damage through many exception types
        return 1, "has damaged EXIF data, and is taken to be upright"
    return (found if found in range(1, 9) else 1), ""


def upright(pixels: Array, orientation: int) -> Array:
    """Return the pixels turned and mirrored as their EXIF orientation (1 to 8) prescribes."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]
