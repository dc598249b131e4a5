"""What a file holds, before it is scaled, made gray or resized."""

from dataclasses import dataclass

from PIL import ExifTags, Image

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.core.limits import MAX_PIXELS

SEVERAL_PAGES = "holds several pages or frames; save each as a file of its own"
TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels"


class PhotoError(QcsvmError):
    """A photo cannot be used. The message is a predicate, to follow the photo's name."""


@dataclass(frozen=True)
class Picture:
    # An image of 8 bits a sample, or (height, width, 1 or 3) samples of any depth.
    content: Image.Image | Array
    orientation: int = 1  # as EXIF numbers them
    white: float | None = None  # where the file fixes it
    note: str = ""


def require_within_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise PhotoError(TOO_LARGE)


def orientation_of(image: Image.Image) -> tuple[int, str]:
    """And a note if that cannot be told."""
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow reports damage through many exception types
        return 1, "has damaged EXIF data, and is taken to be upright"
    return (found if found in range(1, 9) else 1), ""


def upright(pixels: Array, orientation: int) -> Array:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]
