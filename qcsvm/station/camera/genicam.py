"""GenICam cameras (GigE Vision, USB3 Vision and others), through the library `harvesters`.

The camera's maker supplies a driver, which is called a GenTL producer and is a file `NAME.cti`.
Only the producer that the user names is loaded. Feature names are those of GenICam's standard.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from qcsvm.core.errors import ConfigError, import_extra, listed
from qcsvm.station.camera.device import CameraError, CameraSettings, SensorFrame, is_readable

# The library holds Python's lock while it waits for a frame, which would stop the model. So the
# waiting is done here, by looking at the queue of frames this often.
_POLL_SECONDS = 0.0005
_SECONDS_BETWEEN_CHECKS = 0.25


def producer_and_serial(source: str) -> tuple[Path, str] | None:
    """Split a source such as `maker.cti#40112233`, or return None if it names no producer."""
    for path, serial in ((source, ""), source.rpartition("#")[::2]):
        if path.lower().endswith(".cti") and "://" not in path:
            return Path(path), serial
    return None


def _cause(error: Exception) -> str:
    """Return the message of a GenICam error, without the place in the library that raised it."""
    return " ".join(str(error).split(" : ")[:2]).partition(" thrown in")[0] or type(error).__name__


@contextmanager
def _reporting_loss() -> Iterator[None]:
    """Turn the errors of the camera's driver, which share no base class, into CameraError."""
    try:
        yield
    except (ConfigError, CameraError):
        raise
    except Exception as error:
        raise CameraError(f"does not answer ({_cause(error)})") from None


class _Producer:
    """A loaded producer. Its cameras share it, because a process can open it only once."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._library = import_extra("harvesters.core", "genicam")
        # The library logs a traceback for every failure that it also reports to its caller.
        logging.getLogger(self._library.__name__).disabled = True
        self._harvester = self._library.Harvester()
        self._harvester.add_file(str(path))
        self._open_cameras = 0

    def _list_cameras(self) -> list[Any]:
        """Look for the producer's cameras again, without disturbing those that are open."""
        harvester = self._harvester
        if not self._open_cameras:
            harvester.update()
            if not harvester._producers:
                raise ConfigError(f"{self._path} is no GenTL producer for this kind of computer.")
            return harvester.device_info_list
        # `update` would close the open cameras, so its last step is repeated here.
        harvester.device_info_list.clear()
        for interface in harvester._ifaces:
            interface.module.update_device_info_list(harvester.timeout_for_update)
            for info in interface.module.device_info_list:
                found = self._library.DeviceInfo(module=info, parent=interface)
                harvester.device_info_list.append(found)
        return harvester.device_info_list

    def open(self, serial: str) -> Any:
        """Open the camera with this serial number, or the only one, and return its acquirer."""
        with self._lock:
            serials = [info.serial_number for info in self._list_cameras()]
            if not serial and len(serials) > 1:
                raise ConfigError(
                    f"{self._path.name} finds the cameras {listed(serials)}. "
                    f"Name one by its serial number, as in {self._path}#{serials[0]}."
                )
            if not serials or (serial and serial not in serials):
                raise CameraError(f"is not found; its producer has {listed(serials) or 'none'}")
            acquirer = self._harvester.create(serials.index(serial) if serial else 0)
            self._open_cameras += 1
            return acquirer

    def close(self, acquirer: Any) -> None:
        with self._lock:
            self._open_cameras -= 1
            # A camera that is gone cannot be told to stop.
            with suppress(Exception):
                acquirer.destroy()
            if not self._open_cameras:
                with suppress(Exception):
                    self._harvester.reset()
                self._harvester.add_file(str(self._path))


@cache
def producer_at(path: Path) -> _Producer:
    """Return the one instance of the producer at an absolute path."""
    if not path.is_file():
        raise ConfigError(f"The producer {path} does not exist. It comes with the camera's driver.")
    return _Producer(path)


class GenicamCamera:
    """A GenICam camera, as a `Camera`.

    It exposes a frame only on a trigger, from software or from its own input. A camera that has no
    software trigger is started for each frame and stopped after it, which empties its buffers.
    """

    def __init__(
        self,
        settings: CameraSettings,
        producer: _Producer,
        serial: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._producer, self._clock = settings, producer, clock
        self._next_check = 0.0
        with _reporting_loss():
            self._acquirer = producer.open(serial)
            try:
                self._features = self._acquirer.remote_device.node_map
                self._set_picture()
                self._is_triggered = self._set_trigger()
                if self._is_triggered:
                    self._acquirer.start()
            except BaseException:
                self.close()
                raise

    def _choices(self, feature: str) -> tuple[str, ...]:
        """Return the values that a feature offers, or none if the camera lacks the feature."""
        return tuple(getattr(getattr(self._features, feature, None), "symbolics", ()))

    def _choose_if_offered(self, feature: str, value: str) -> None:
        if value in self._choices(feature) and getattr(self._features, feature).value != value:
            getattr(self._features, feature).value = value

    def _set(self, option: str, value: str | float, *features: str) -> None:
        """Set the first of these features that the camera has, or say why the option is refused."""
        name = self._settings.name
        if not (feature := next((x for x in features if hasattr(self._features, x)), None)):
            raise ConfigError(f"The {name} has no feature {features[0]}. Leave {option} out.")
        node = getattr(self._features, feature)
        if isinstance(value, str):
            is_offered, offer = value in node.symbolics, listed(node.symbolics, 40)
        else:
            is_offered, offer = node.min <= value <= node.max, f"{node.min:g} to {node.max:g}"
        if not is_offered:
            raise ConfigError(f"The {name} refuses {option} {value}. It takes {offer}.")
        node.value = type(node.value)(value)

    def _set_picture(self) -> None:
        """Set the pixel format, exposure and gain. Older cameras have the later feature names."""
        settings = self._settings
        if settings.pixel_format:
            self._set("--pixel-format", settings.pixel_format, "PixelFormat")
        if not is_readable(pixel_format := self._features.PixelFormat.value):
            readable = listed((x for x in self._choices("PixelFormat") if is_readable(x)), 40)
            raise ConfigError(
                f"The {settings.name} sends {pixel_format}, which cannot be read. "
                f"Set --pixel-format; of its formats, these can: {readable or 'none'}."
            )
        if settings.exposure:
            self._choose_if_offered("ExposureAuto", "Off")
            self._choose_if_offered("ExposureMode", "Timed")
            self._set("--exposure", settings.exposure, "ExposureTime", "ExposureTimeAbs")
        if settings.gain is not None:
            self._choose_if_offered("GainAuto", "Off")
            self._set("--gain", settings.gain, "Gain", "GainRaw")

    def _set_trigger(self) -> bool:
        """Make the camera wait for a trigger before each frame, and return whether it can."""
        self._choose_if_offered("AcquisitionMode", "Continuous")
        self._choose_if_offered("TriggerSelector", "FrameStart")
        line = self._settings.trigger_line
        if not line and "Software" not in self._choices("TriggerSource"):
            self._choose_if_offered("TriggerMode", "Off")
            return False
        self._set("--hardware-trigger", line or "Software", "TriggerSource")
        self._features.TriggerMode.value = "On"
        return True

    @property
    def _has_frame(self) -> bool:
        return bool(self._acquirer.data_streams[0].module.num_awaiting_delivery)

    def _fetch(self) -> SensorFrame:
        """Copy the waiting frame out of the camera's buffer, and give the buffer back."""
        if (buffer := self._acquirer.try_fetch(timeout=1)) is None:
            raise CameraError("sent an incomplete frame; check its cable and packet size")
        with buffer:
            image = buffer.payload.components[0]
            rows, channels = image.data.reshape(image.height, -1), image.num_components_per_pixel
            # The library leaves in the padding at the end of each row.
            if image.x_padding and image.data_format.endswith(("p", "Packed")):
                raise CameraError("pads its packed rows; choose a --pixel-format without packing")
            samples = rows[:, : image.width * int(channels)].reshape(image.height, image.width, -1)
            return SensorFrame.of_samples(samples, image.data_format)

    def take(self, asked: float, timeout: float) -> SensorFrame:
        with _reporting_loss():
            if not self._is_triggered:
                self._acquirer.stop()
                self._acquirer.start()
            elif self._has_frame:
                raise CameraError("sent a frame without a trigger")
            else:
                self._features.TriggerSoftware.execute()
            while not self._has_frame:
                # The error ends the connection, so the frame cannot come late for the next part.
                if self._clock() > asked + timeout:
                    raise CameraError("sent no frame within --camera-delay")
                time.sleep(_POLL_SECONDS)
            return self._fetch()

    def idle(self, wake: threading.Event) -> SensorFrame | None:
        with _reporting_loss():
            if not self._is_triggered:
                self._acquirer.stop()
            if self._clock() >= self._next_check:
                # A camera that waits for a trigger is as silent as one that is unplugged. So a
                # value is read from the camera itself, without verifying it and past the cache.
                self._features.Width.get_value(False, True)
                self._next_check = self._clock() + _SECONDS_BETWEEN_CHECKS
            if self._settings.trigger_line and self._has_frame:
                return self._fetch()
        wake.wait(_POLL_SECONDS if self._settings.trigger_line else _SECONDS_BETWEEN_CHECKS)
        return None

    def close(self) -> None:
        self._producer.close(self._acquirer)
