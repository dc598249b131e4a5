"""USB cameras and RTSP streams, through OpenCV. Both send frames all the time, without a trigger.

Their frames queue up in the driver, the network and the decoder. So every frame is read as it
comes, and its timestamp tells whether it was exposed after the moment at which one was asked for.
"""

import math
import os
import re
import sys
import threading
import time
from urllib.parse import quote

from qcsvm.core.errors import ConfigError
from qcsvm.core.opencv import cv2
from qcsvm.data.videos import open_video
from qcsvm.station.camera.device import CameraError, CameraSettings, SensorFrame

_PASSWORD_VARIABLE = "QCSVM_CAMERA_PASSWORD"
# These are the default latencies, in seconds.
_STREAM_LATENCY, _USB_LATENCY = 0.5, 0.1
_SECONDS_TO_OPEN, _LONGEST_SILENCE_SECONDS = 10, 2
# A camera's clock may lose this many seconds each second against the station's.
_CLOCK_DRIFT = 2e-4
# A camera has caught up once its frames have come in real time for this long, to within a tenth.
_SECONDS_IN_REAL_TIME = 0.5
# OpenCV gives a USB driver four buffers, and a further frame may be on its way.
_MOST_BUFFERED_FRAMES = 5
# On Linux, exposure is set by the mode V4L2_EXPOSURE_MANUAL and in steps of 100 microseconds.
_V4L2_MANUAL, _V4L2_MICROSECONDS = 1, 100


def is_stream(source: str) -> bool:
    return source.lower().startswith(("rtsp://", "rtsps://"))


def is_usb(source: str) -> bool:
    """Return whether a source is a USB camera's number, or its device file on Linux."""
    return bool(re.fullmatch(r"[0-9]{1,2}|/dev/(video[0-9]+|v4l/.+)", source))


def latency_of(settings: CameraSettings) -> float:
    """Return the longest time in seconds from a frame's exposure to its undelayed arrival."""
    default = _STREAM_LATENCY if is_stream(settings.source) else _USB_LATENCY
    return default if settings.latency is None else settings.latency


def _with_password(address: str) -> str:
    """Put the password from the environment into an address that names only a user."""
    found = re.fullmatch(r"(\w+://[^:/@]+)(@.*)", address)
    password = os.environ.get(_PASSWORD_VARIABLE)
    return f"{found[1]}:{quote(password, safe='')}{found[2]}" if found and password else address


class VideoCamera:
    """A USB camera or an RTSP stream, as a `Camera`."""

    def __init__(self, settings: CameraSettings) -> None:
        self._is_stream, self._latency = is_stream(settings.source), latency_of(settings)
        self._capture = self._opened(settings.source)
        # The offset is the least difference seen between a frame's arrival and its timestamp. It
        # belongs to a frame that waited nowhere, and so turns timestamps into the station's time.
        self._offset, self._stamp, self._arrived = math.inf, 0.0, time.monotonic()
        try:
            if not self._capture.isOpened():
                advice = "address, user and password" if self._is_stream else "cable and number"
                raise CameraError(f"cannot be opened; check its {advice}")
            self._configure(settings)
            self._catch_up()
        except BaseException:
            self.close()
            raise

    def _opened(self, source: str) -> "cv2.VideoCapture":
        if not self._is_stream:
            driver = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
            return open_video(int(source) if source.isdigit() else source, driver)
        properties = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: 1000 * _SECONDS_TO_OPEN,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: 1000 * _LONGEST_SILENCE_SECONDS,
            # Each further thread of the decoder would hold back one frame.
            cv2.CAP_PROP_N_THREADS: 1,
        }
        return open_video(_with_password(source), cv2.CAP_FFMPEG, properties)

    def _configure(self, settings: CameraSettings) -> None:
        """Set a USB camera's pixel format, exposure and gain, or say which of them it refuses."""
        wanted: list[tuple[str, int, float]] = []
        if settings.pixel_format:
            code = cv2.VideoWriter.fourcc(*settings.pixel_format.ljust(4))
            wanted.append(("--pixel-format", cv2.CAP_PROP_FOURCC, code))
        if settings.exposure and sys.platform == "linux":
            steps = max(1, round(settings.exposure / _V4L2_MICROSECONDS))
            wanted.append(("--exposure", cv2.CAP_PROP_AUTO_EXPOSURE, _V4L2_MANUAL))
            wanted.append(("--exposure", cv2.CAP_PROP_EXPOSURE, steps))
        elif settings.exposure:
            # Windows takes the binary logarithm of the seconds.
            steps = round(math.log2(settings.exposure / 1e6))
            wanted.append(("--exposure", cv2.CAP_PROP_EXPOSURE, steps))
        if settings.gain is not None:
            wanted.append(("--gain", cv2.CAP_PROP_GAIN, round(settings.gain)))
        for option, key, value in wanted:
            # A driver may report success, and yet choose the nearest value that it has.
            if not self._capture.set(key, value) or self._capture.get(key) != value:
                raise ConfigError(f"The {settings.name} refuses this {option}. Choose another.")

    def _catch_up(self) -> None:
        """Read the frames that piled up while connecting, which come faster than real time."""
        gives_up = time.monotonic() + _SECONDS_TO_OPEN
        while (began := time.monotonic()) < gives_up:
            before = self._offset
            while self._arrived < began + _SECONDS_IN_REAL_TIME:
                self._grab()
            has_no_stamps = math.isinf(self._offset) and not self._is_stream
            if has_no_stamps or before - self._offset < _SECONDS_IN_REAL_TIME / 10:
                return
        raise CameraError("does not send its frames in real time")

    def _grab(self) -> float | None:
        """Read the next frame, and return the earliest time at which it can have been exposed.

        The result is None if the frame has no usable timestamp.
        """
        if not self._capture.grab():
            raise CameraError("has stopped sending frames")
        now, stamp = time.monotonic(), self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        self._offset += _CLOCK_DRIFT * (now - self._arrived)
        has_advanced = stamp > self._stamp
        self._stamp, self._arrived = stamp, now
        if not has_advanced:
            return None
        self._offset = min(self._offset, now - stamp)
        return stamp + self._offset - self._latency

    def take(self, asked: float, timeout: float) -> SensorFrame:
        count = 0
        while time.monotonic() < asked + timeout:
            exposed, count = self._grab(), count + 1
            if exposed is None:
                is_past_buffers = not self._is_stream and count > _MOST_BUFFERED_FRAMES
                is_fresh = is_past_buffers and self._arrived - self._latency >= asked
            else:
                is_fresh = exposed >= asked
            if is_fresh:
                is_decoded, pixels = self._capture.retrieve()
                if not is_decoded:
                    raise CameraError("sent a frame that cannot be decoded")
                return SensorFrame.of_samples(pixels, "BGR8")
        raise CameraError("sent no fresh frame within --camera-delay")

    def idle(self, wake: threading.Event) -> None:
        self._grab()

    def close(self) -> None:
        self._capture.release()
