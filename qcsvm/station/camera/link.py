"""Keeps one camera connected on a thread of its own, and reports each frame and each failure."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.progress import log
from qcsvm.station.camera import genicam, video
from qcsvm.station.camera.device import Camera, CameraError, CameraSettings, SensorFrame

# A driver that has not returned for this long, beyond the time allowed for a frame, hangs.
_LONGEST_SILENCE_SECONDS = 2.0
_SECONDS_TO_CLOSE = 0.5


def opener_of(settings: CameraSettings, delay: float) -> Callable[[], Camera]:
    """Return the function that connects to a camera, after refusing settings that it cannot have.

    `delay` is the time in seconds that the camera is allowed for a frame.
    """

    def refuse(kind: str, advice: str, *names: str) -> None:
        for name in names:
            if getattr(settings, name) is not None:
                option = {"trigger_line": "hardware-trigger"}.get(name, name.replace("_", "-"))
                raise ConfigError(f"--{option} is not for {kind}. {advice}")

    if found := genicam.producer_and_serial(settings.source):
        refuse("a GenICam camera", "Its frames are taken on demand.", "latency")
        producer = genicam.producer_at(found[0].resolve())
        return partial(genicam.GenicamCamera, settings, producer, found[1])
    if video.is_stream(settings.source):
        refuse("a stream", "Set it on the camera's own page.", "exposure", "gain", "pixel_format")
    elif not video.is_usb(settings.source):
        raise ConfigError(
            "--camera takes a USB camera's number, an address that begins with rtsp://, or the "
            ".cti file of a GenICam camera. For a video file, use `qcsvm predict`."
        )
    elif len(settings.pixel_format or "") > 4 or not (settings.pixel_format or "").isascii():
        raise ConfigError("A USB camera's --pixel-format has four letters, such as YUYV or MJPG.")
    refuse("a USB camera or a stream", "Only GenICam cameras have one.", "trigger_line")
    if (latency := video.latency_of(settings)) >= delay:
        raise ConfigError(f"--camera-delay must be above the camera's --latency of {latency:g} s.")
    return partial(video.VideoCamera, settings)


@dataclass(frozen=True)
class Shot:
    """A frame from one camera, or the reason why there is none."""

    view: str
    # This is the number of the request that it answers. It is None for a frame from a hardware
    # trigger, and for a camera that was lost between two requests.
    request: int | None
    frame: SensorFrame | None
    failure: str = ""


class CameraLink:
    """The connection to one camera, which is made again whenever it fails."""

    retry_seconds = 1.0

    def __init__(
        self,
        settings: CameraSettings,
        connect: Callable[[], Camera],
        delay: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Prepare the link. `delay` is the time in seconds that the camera has for a frame."""
        self.settings, self._connect, self._delay, self._clock = settings, connect, delay, clock
        self._lock, self._wake, self._has_ended = (
            threading.Lock(),
            threading.Event(),
            threading.Event(),
        )
        self._has_tried = threading.Event()
        # This holds the number and the time of the request that the thread has yet to take up.
        self._request: tuple[int, float] | None = None
        self._error: QcsvmError | None = CameraError("is not connected yet")
        self._alive = time.monotonic()
        # Every frame that a hardware trigger gave before this time on `clock` has been reported.
        self.heard_until = -math.inf

    @property
    def failure(self) -> str:
        """Return why the camera can give no frame now, or an empty string if it can."""
        if (error := self._error) is not None:
            is_whole = not isinstance(error, CameraError)
            return str(error).rstrip(".") if is_whole else f"the {self.settings.name} {error}"
        hangs = time.monotonic() - self._alive > self._delay + _LONGEST_SILENCE_SECONDS
        return f"the driver of the {self.settings.name} hangs" if hangs else ""

    def start(self, report: Callable[[Shot], None]) -> None:
        """Begin to connect. From now on, `report` is called with each shot, and must not block."""
        self._report = report
        self._thread = threading.Thread(target=self._stay_connected, daemon=True)
        self._thread.start()

    def await_first_try(self, must_succeed: bool) -> None:
        """Wait for the first attempt to connect, and raise an error if the settings are wrong.

        A camera that is merely absent may still be starting, as after a power cut. It raises an
        error only with `must_succeed`.
        """
        self._has_tried.wait()
        if isinstance(error := self._error, ConfigError):
            raise error
        if error and must_succeed:
            raise QcsvmError(f"There is no frame, because {self.failure}.")
        if error:
            self._warn()

    def request(self, number: int) -> None:
        """Ask for a fresh frame, in place of any request that the camera has not yet taken up."""
        with self._lock:
            if failure := self.failure:
                self._report(Shot(self.settings.view, number, None, failure))
            else:
                self._request = number, self._clock()
                self._wake.set()

    def close(self) -> None:
        self._has_ended.set()
        self._wake.set()
        self._thread.join(_SECONDS_TO_CLOSE)

    def _warn(self) -> None:
        log.warning("Not ready, because %s. Trying again.", self.failure)

    def _stay_connected(self) -> None:
        while not self._has_ended.is_set():
            before = self.failure
            try:
                with closing(self._connect()) as camera:
                    self._alive, self._error = time.monotonic(), None
                    if self._has_tried.is_set():
                        log.info("The %s is connected again.", self.settings.name)
                    self._has_tried.set()
                    self._serve(camera)
            # Every exception is caught, because the station must outlive any fault of a driver.
            except Exception as error:
                self._error = _reportable(error)
                if self._has_tried.is_set() and self.failure != before:
                    self._warn()
            self._has_tried.set()
            self._has_ended.wait(self.retry_seconds)

    def _serve(self, camera: Camera) -> None:
        """Answer requests and pass on a hardware trigger's frames, until the camera fails."""
        view, request = self.settings.view, None
        try:
            while not self._has_ended.is_set():
                with self._lock:
                    request, self._request = self._request, None
                    self._wake.clear()
                self._alive, began = time.monotonic(), self._clock()
                if request:
                    self._report(Shot(view, request[0], camera.take(request[1], self._delay)))
                elif frame := camera.idle(self._wake):
                    self._report(Shot(view, None, frame))
                else:
                    self.heard_until = began
        except Exception as error:
            # Readiness ends before the error is reported, and before the slow work of closing.
            with self._lock:
                self._error = _reportable(error)
                self._warn()
                numbers: list[int | None] = [each[0] for each in (request, self._request) if each]
                self._request = None
                for number in numbers or [None]:
                    self._report(Shot(view, number, None, self.failure))


def _reportable(error: Exception) -> QcsvmError:
    """Return an error that may be shown. The text of an unknown one might hold a password."""
    return (
        error if isinstance(error, QcsvmError) else CameraError(f"failed ({type(error).__name__})")
    )
