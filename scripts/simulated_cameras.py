"""GenICam cameras that exist only in memory, behind the real adapter. Nothing is looked for."""

import io
import time
from collections import deque
from contextlib import closing, nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
from PIL import Image

from qcsvm.station.camera.device import CameraSettings, SensorFrame
from qcsvm.station.camera.genicam import GenicamCamera
from qcsvm.station.camera.intake import CameraIntake
from qcsvm.station.camera.link import CameraLink


def choice(*values):
    return SimpleNamespace(value=values[0], symbolics=values)


class Buffer(nullcontext):
    """A frame as `harvesters` hands it over: flat, and with the padding of its rows left in."""

    def __init__(self, samples, pixel_format, padding=0):
        super().__init__()
        height, width, channels = np.atleast_3d(samples).shape
        rows = samples.reshape(height, -1)
        image = SimpleNamespace(
            data=(np.pad(rows, [(0, 0), (0, padding)]) if padding else rows).ravel(),
            height=height,
            width=width,
            num_components_per_pixel=float(channels),
            x_padding=padding,
            data_format=pixel_format,
        )
        self.payload = SimpleNamespace(components=[image])


class SimulatedCamera:
    """It stands in for the producer and for the acquirer. An incomplete frame is a None buffer."""

    def __init__(self, on_trigger=lambda: None):
        self.buffers, self.is_plugged, self.is_open = deque(), True, False
        self.connections = self.empty_polls = 0
        self.features = SimpleNamespace(
            PixelFormat=choice("Mono8", "Mono12", "BayerRG8", "BayerRG12", "YUV422_8"),
            TriggerSource=choice("Line0", "Line1", "Software"),
            TriggerMode=choice("Off", "On"),
            TriggerSoftware=SimpleNamespace(execute=lambda: self._answer() or on_trigger()),
            ExposureAuto=choice("Continuous", "Off"),
            ExposureTime=SimpleNamespace(value=5000.0, min=20.0, max=1e6),
            GainRaw=SimpleNamespace(value=0, min=0, max=500),
            Width=SimpleNamespace(get_value=lambda *_: self._answer()),
        )
        self.remote_device = SimpleNamespace(node_map=self.features)
        self.data_streams = [SimpleNamespace(module=self)]

    def _answer(self):
        if not self.is_plugged:
            raise OSError("unplugged")

    def open(self, serial):
        self._answer()
        self.connections += 1
        self.is_open = True
        return self

    def close(self, acquirer):
        self.is_open = False

    def start(self):
        self.buffers.clear()

    @property
    def num_awaiting_delivery(self):
        self.empty_polls += not self.buffers
        return len(self.buffers)

    def try_fetch(self, timeout):
        return self.buffers.popleft()

    def link(self, delay, clock=time.monotonic, **settings):
        settings = CameraSettings("simulated", **settings)
        link = CameraLink(settings, partial(GenicamCamera, settings, self, "", clock), delay, clock)
        link.retry_seconds = 0.001
        return link


def pixels_of(content):
    return np.asarray(Image.open(io.BytesIO(content)))


class OwnCameras:
    """The cameras of `watch --camera`, with one for each view.

    With IDs, the station triggers them, and a frame shows the part that is there at that moment.
    Without IDs, the part fires them by their hardware trigger. An upload is a frame's transfer.
    """

    def __init__(self, views, names_ids, delay):
        self._is_triggered, self._delay, self.open_uploads = names_ids, delay, {}
        self._cameras = {view: SimulatedCamera(partial(self._expose, view)) for view in views}
        self._in_view, self._triggers, self._exposed = {}, deque(), {}
        self._transferred = set()

    def connect(self, station, pool, stack):
        line = None if self._is_triggered else "Line1"
        self._links = {
            view: camera.link(self._delay, station.clock, view=view, trigger_line=line)
            for view, camera in self._cameras.items()
        }
        intake = CameraIntake(station, pool, list(self._links.values()), self._delay)
        for link in self._links.values():
            stack.enter_context(closing(link)).await_first_try(must_succeed=False)
        return intake

    @staticmethod
    def as_logged(content):
        return SensorFrame(pixels_of(content)).as_tiff()

    def _expose(self, view):
        self._triggers.append((view, self._cameras[view].connections))

    def settle(self, wait_until):
        """Wait until each camera's thread has done all that it can at this moment."""
        is_busy = True
        while is_busy:
            for view, link in self._links.items():
                wait_until(self._becomes_quiet(self._cameras[view], link))
            is_busy = bool(self._triggers)
            while self._triggers:
                view, connection = self._triggers.popleft()
                self._exposed[view] = content = self._in_view[view], connection
                if content[0] in self._transferred:
                    self._deliver(view, *content)

    def _becomes_quiet(self, camera, link):
        polls, link.heard_until = camera.empty_polls, -np.inf

        def is_quiet():
            link._wake.set()
            if link.failure:
                return not (camera.is_plugged or camera.is_open)
            is_listening = link.heard_until > -np.inf
            if not self._is_triggered:
                return is_listening and camera.empty_polls > polls + 1 and not camera.buffers
            return (is_listening and not link._request) or camera.empty_polls > polls + 2

        return is_quiet

    def _deliver(self, view, content, connection):
        if (camera := self._cameras[view]).is_plugged and camera.connections == connection:
            camera.buffers.append(content and Buffer(pixels_of(content), "Mono8"))

    def deliveries(self, frames):
        self._in_view, self._transferred = frames, set()
        return [{view: content} for view, content in frames.items()]

    def begin(self, part, frames, is_whole):
        ((view, content),) = frames.items()
        return view, content

    def finish(self, upload, hangs_up=False):
        """A frame arrives, or one that is `hung up` arrives incomplete."""
        view, content = upload
        self._transferred.add(content)
        exposed, connection = self._exposed.get(view, (None, None))
        if not self._is_triggered:
            exposed, connection = content, self._cameras[view].connections
        # A camera sends its frames in order, so none comes behind that of a later trigger.
        if exposed == content and not any(view == later for later, _ in self._triggers):
            self._deliver(view, None if hangs_up else content, connection)

    def drop(self, upload):
        """Nothing arrives."""

    def tidy_up(self):
        """Nothing is left over."""

    lose_connections = tidy_up

    def lose_share(self):
        """The last camera is unplugged."""
        [*self._cameras.values()][-1].is_plugged = False

    def regain_share(self):
        for camera in self._cameras.values():
            camera.is_plugged = True
