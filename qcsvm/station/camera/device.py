"""What the station needs of any camera, and the frames that a camera gives."""

import io
import math
import re
import threading
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.core.opencv import cv2
from qcsvm.data.images import Decoding

# These are GenICam's names, such as Mono8, BayerRG12p and BGRa8. The ending says how the samples
# are packed into bytes, which does not matter once they are unpacked.
_PIXEL_FORMAT = re.compile(r"(Mono|Bayer(?:RG|GR|GB|BG)|RGBa?|BGRa?)(8|10|12|14|16)(p|Packed)?")
# GenICam names a Bayer pattern by the first two pixels of the first row. OpenCV's two-letter names
# begin at the second pixel of the second row, and would swap red and blue. Its four-letter names
# spell out the top left square.
_TO_RGB = {
    "BayerRG": cv2.COLOR_BayerRGGB2RGB,
    "BayerGR": cv2.COLOR_BayerGRBG2RGB,
    "BayerGB": cv2.COLOR_BayerGBRG2RGB,
    "BayerBG": cv2.COLOR_BayerBGGR2RGB,
    "BGR": cv2.COLOR_BGR2RGB,
    "RGBa": cv2.COLOR_RGBA2RGB,
    "BGRa": cv2.COLOR_BGRA2RGB,
}


class CameraError(QcsvmError):
    """Raised when a camera is lost or gives no frame. The text follows the camera's name."""


@dataclass(frozen=True)
class CameraSettings:
    """One camera, as the user describes it. A setting of None stays as the camera has it."""

    # A stream's address may hold a password anywhere, so no part of it is ever shown.
    source: str = field(repr=False)
    view: str = ""
    exposure: float | None = None  # in microseconds
    gain: float | None = None  # in the camera's own unit, which is mostly decibels
    pixel_format: str | None = None
    trigger_line: str | None = None  # the input of a hardware trigger, such as Line1
    latency: float | None = None  # the longest time in seconds from an exposure to its arrival

    @property
    def name(self) -> str:
        """Return what messages call this camera, to follow the word "the"."""
        return f"camera {self.view}".rstrip()


def is_readable(pixel_format: str) -> bool:
    """Return whether frames of this GenICam pixel format can be turned into photos."""
    return bool(_PIXEL_FORMAT.fullmatch(pixel_format))


@dataclass(frozen=True)
class SensorFrame:
    """One picture from a camera, with the values that its sensor gave."""

    samples: Array  # (height, width) for gray or (height, width, 3) for RGB, of uint8 or uint16
    bits: int = 8  # The samples lie below 2**bits.

    @classmethod
    def of_samples(cls, samples: Array, pixel_format: str) -> "SensorFrame":
        """Copy a camera's unpacked samples, of the shape (height, width, channels), into a frame.

        `pixel_format` is GenICam's name for them. A Bayer mosaic is interpolated to RGB.
        """
        if not (found := _PIXEL_FORMAT.fullmatch(pixel_format)):
            raise CameraError(f"sends frames as {pixel_format}, which cannot be read")
        layout, bits = found[1], int(found[2])
        if layout in _TO_RGB:
            return cls(cv2.cvtColor(samples, _TO_RGB[layout]), bits)
        return cls(np.array(samples[..., 0] if layout == "Mono" else samples), bits)

    def scaled_for(self, decoding: Decoding) -> "SensorFrame":
        """Return the frame on the scale of the files that a model was trained on.

        A model's white level tells how many bits those files used. Without one, white is the
        largest value of the file's type, and colour is read at 8 bits.
        """
        if self.bits == 8:
            return self
        if decoding.white_level is None and self.samples.ndim == 3:
            return SensorFrame((self.samples >> (self.bits - 8)).astype(np.uint8))
        bits = min(round(math.log2(max(decoding.white_of(np.uint16), 1))), 16)
        return SensorFrame(self.samples << (bits - self.bits), bits) if bits > self.bits else self

    def as_tiff(self) -> bytes:
        """Return the frame as an uncompressed TIFF file, which is the quickest kind to write."""
        import tifffile

        kind = "rgb" if self.samples.ndim == 3 else "minisblack"
        tifffile.imwrite(content := io.BytesIO(), self.samples, photometric=kind, metadata=None)
        return content.getvalue()


class Camera(Protocol):
    """An open connection to a camera, which one thread uses. A failure raises CameraError."""

    def take(self, asked: float, timeout: float) -> SensorFrame:
        """Return a frame whose exposure began after `asked`, a time on the station's clock.

        A frame that was waiting in a buffer is never returned. `timeout` is in seconds.
        """

    def idle(self, wake: threading.Event) -> SensorFrame | None:
        """Check that the camera is still there, for about a frame's time or until `wake` is set.

        A camera on a hardware trigger returns its next frame, or None if none is waiting.
        """

    def close(self) -> None: ...
