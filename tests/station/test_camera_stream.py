"""`watch --camera` on frames that come all the time: from a simulated driver, and over RTSP.

The stream is served by MediaMTX and fed by FFmpeg, both on loopback.
"""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from support.common import command, start, wait_until
from support.line import HOST, Client, Clock, free_port, running

from qcsvm.core.errors import ConfigError
from qcsvm.core.opencv import cv2
from qcsvm.station.camera import video
from qcsvm.station.camera.device import CameraError, CameraSettings

PASSWORD = "Zebra7quartz"
PERIOD = 0.04
needs_server = pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")),
    reason="MediaMTX or FFmpeg is not installed",
)


class Driver:
    """Stands in for OpenCV's capture. It queues every frame, and each shows its own number."""

    def __init__(self, clock, has_stamps=True, backlog=0, buffers=10_000):
        self._clock, self._has_stamps, self._buffers = clock, has_stamps, buffers
        self.began, self.number, self.properties = clock.now - backlog * PERIOD, 0, {}
        self.isOpened = self.release = lambda: True

    def grab(self):
        newest = int((self._clock.now - self.began) / PERIOD)
        self.number = max(self.number + 1, newest - self._buffers + 1)
        self._clock.now = max(self._clock.now + 0.001, self.began + self.number * PERIOD)
        return True

    def retrieve(self):
        return True, np.zeros((2, 2, 3), np.uint8)

    def get(self, key):
        stamp = 1000 * self.number * PERIOD if self._has_stamps else -1
        return stamp if key == cv2.CAP_PROP_POS_MSEC else self.properties[key]

    def set(self, key, value):
        self.properties[key] = min(value, 100) if key == cv2.CAP_PROP_GAIN else value
        return True


@pytest.fixture
def simulated(monkeypatch):
    def connect(settings, **options):
        driver = Driver(clock := Clock(), **options)
        monkeypatch.setattr(video, "time", SimpleNamespace(monotonic=clock))
        monkeypatch.setattr(video, "open_video", lambda *_: driver)
        return video.VideoCamera(settings), driver, clock

    return connect


@pytest.mark.parametrize("pause", [0, 0.1, 5])
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (f"rtsp://{HOST}/", {}),
        (f"rtsp://{HOST}/", {"backlog": 900}),
        ("0", {"buffers": 4}),
        ("0", {"buffers": 4, "has_stamps": False}),
    ],
)
def test_a_frame_is_exposed_after_its_trigger_whatever_has_queued_up(
    simulated, source, options, pause
):
    camera, driver, clock = simulated(CameraSettings(source, latency=0.1), **options)
    clock.now += pause
    camera.take(asked := clock.now, 1)
    exposed = driver.began + driver.number * PERIOD - 0.1
    assert -0.002 < exposed - asked < 4 * PERIOD


def test_a_stream_that_is_too_far_behind_gives_no_frame(simulated):
    camera, _, clock = simulated(CameraSettings(f"rtsp://{HOST}/"))
    clock.now += 100
    with pytest.raises(CameraError, match="no fresh frame"):
        camera.take(clock.now, 1)


def test_a_usb_camera_is_set_up_and_a_value_that_it_changes_is_refused(simulated, monkeypatch):
    monkeypatch.setattr(video, "sys", SimpleNamespace(platform="linux"))
    _, driver, _ = simulated(CameraSettings("0", exposure=2000, gain=5, pixel_format="MJPG"))
    assert driver.properties == {
        cv2.CAP_PROP_FOURCC: int.from_bytes(b"MJPG", "little"),
        cv2.CAP_PROP_AUTO_EXPOSURE: 1,
        cv2.CAP_PROP_EXPOSURE: 20,
        cv2.CAP_PROP_GAIN: 5,
    }
    with pytest.raises(ConfigError, match="refuses this --gain"):
        simulated(CameraSettings("0", gain=101))


class Stream:
    """An RTSP camera with a password. Its frames are plain gray, of the level `brightness`."""

    def __init__(self, folder):
        self.port, self.brightness, self._config = free_port(), 50, folder / "mediamtx.yml"
        self.address = f"rtsp://line:{PASSWORD}@{HOST}:{self.port}/camera"
        rights = [{"action": "publish"}, {"action": "read"}]
        settings = {
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "line", "pass": PASSWORD, "permissions": rights}],
            "paths": {"camera": {}},
        }
        self._config.write_text(json.dumps(settings))

    def _is_listening(self):
        assert self._server.poll() is None, "MediaMTX did not start"
        with suppress(OSError), socket.create_connection((HOST, self.port)):
            return True

    def start(self):
        self._server = subprocess.Popen(["mediamtx", self._config], stdout=subprocess.PIPE)
        wait_until(self._is_listening, 30)
        source = "-f rawvideo -pix_fmt gray -s 24x16 -r 25 -probesize 32 -i -"
        coding = "-c:v libx264 -tune zerolatency -pix_fmt yuv420p -g 5 -f rtsp -rtsp_transport tcp"
        words = ["ffmpeg", "-v", "quiet", *source.split(), *coding.split(), self.address]
        self._encoder = subprocess.Popen(words, stdin=subprocess.PIPE, bufsize=0)
        threading.Thread(target=self._feed, args=[self._encoder.stdin], daemon=True).start()
        assert any(b"publishing" in line for line in self._server.stdout)

    def _feed(self, pipe):
        due = time.monotonic()
        with suppress(OSError), pipe:
            while True:
                pipe.write(bytes([self.brightness]) * 24 * 16)
                time.sleep(max(0, (due := due + PERIOD) - time.monotonic()))

    def close(self):
        for process in (self._encoder, self._server):
            process.kill()
            process.wait()
        self._server.stdout.close()


@pytest.fixture
def stream(tmp_path):
    with closing(Stream(tmp_path)) as stream:
        stream.start()
        yield stream


@pytest.mark.slow
@needs_server
def test_a_real_stream_gives_what_is_in_view_now_and_not_its_backlog(stream, monkeypatch):
    monkeypatch.setenv("QCSVM_CAMERA_PASSWORD", PASSWORD)
    address = stream.address.replace(f":{PASSWORD}", "")
    with closing(video.VideoCamera(CameraSettings(address))) as camera:
        # Nothing is read meanwhile, so more than the stream's latency piles up.
        time.sleep(1)
        stream.brightness = 200
        assert camera.take(time.monotonic(), 30).samples.mean() == pytest.approx(200, abs=4)


@pytest.mark.slow
@needs_server
def test_a_lost_stream_is_reconnected_and_its_password_is_shown_nowhere(
    stream, spot_model, tmp_path
):
    words = "--camera", stream.address, "--port", 0, "--log", tmp_path / "log", "--camera-delay", 9
    with running("watch", spot_model, *words, stdout=subprocess.PIPE) as process:
        client = Client(int(re.search(r"127.0.0.1:(\d+)", process.said)[1]))
        assert client.ask("/trigger?part=A", b"")[1]["score"] is not None
        stream.close()
        wait_until(lambda: client.ask("/health")[1]["status"] == "no camera", 30)
        assert client.ask("/trigger?part=B", b"")[1]["verdict"] == "error"
        shown = [client.ask(path) for path in ("/", "/health", "/metrics")]
        stream.start()
        wait_until(lambda: client.ask("/health")[0] == 200, 60)
        assert client.ask("/trigger?part=C", b"")[1]["score"] is not None
        process.terminate()
        shown += [process.said, *process.communicate(), (tmp_path / "log").read_text()]
    assert "connected again" in str(shown) and PASSWORD not in str(shown)


@pytest.mark.slow
def test_a_stream_that_cannot_be_opened_does_not_show_its_password(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCV_FFMPEG_LOGLEVEL", "56")
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"rtsp://line:{PASSWORD}@{HOST}:{closed.getsockname()[1]}/?key={PASSWORD}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with start("capture", tmp_path, "--camera", address, **pipes) as process:
            said = process.communicate()[0]
    assert process.returncode == 1 and "cannot be opened" in said and PASSWORD not in said


@pytest.mark.parametrize(
    "words",
    [
        ["watch", "MODEL", "ADDRESS"],
        ["watch", "MODEL", ".", "ADDRESS"],
        ["watch", "ADDRESS"],
        ["watch", "MODEL", "--camera", "ADDRESS", "--exposure", "5"],
        ["watch", "MODEL", "--camera", "xADDRESS"],
        ["capture", "ADDRESS", "--camera", "missing.cti"],
        ["capture", "photos", "ADDRESS"],
        ["predict", "MODEL", "ADDRESS"],
    ],
)
def test_a_wrong_call_does_not_repeat_the_password(words, spot_model):
    address = f"rtsp://line:{PASSWORD}@{HOST}/camera"
    words = [word.replace("ADDRESS", address).replace("MODEL", str(spot_model)) for word in words]
    assert PASSWORD not in command(*words, status=2).output
