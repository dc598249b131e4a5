"""Printing never decides whether parts are inspected."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
from support.common import start, wait_until, write_spots
from support.line import QUICK, Client, Clock, conclude, free_port, shot, station_of

from qcsvm.cli.printing import printing_verdicts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's pipes and limits")


def full_pipe():
    """The two ends of a pipe that has no room left."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    return reader, writer


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["full disk", "closed pipe", "unread pipe"])
def test_watch_goes_on_whatever_becomes_of_its_output(trouble, spot_model, tmp_path):
    log, folder = tmp_path / "log", write_spots(tmp_path / "in", count=3, seed=1)
    reader, writer = full_pipe()
    with open(reader, "rb") as pipe, open(writer, "wb") as end, open("/dev/full", "wb") as full:
        if trouble == "closed pipe":
            pipe.close()
        out = full if trouble == "full disk" else end
        words = "watch", spot_model, folder, "--log", log, *QUICK
        with start(*words, stdout=out, stderr=out) as process:
            try:
                wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") == 6, 60)
                # A rotation is told on standard error.
                log.rename(tmp_path / "rotated")
                (folder / "new.png").write_bytes(shot(1))
                wait_until(lambda: log.exists() and b"new.png" in log.read_bytes(), 60)
            finally:
                process.terminate()
        assert process.returncode == 143


@pytest.mark.slow
def test_serve_tells_of_a_full_disk_that_also_holds_its_messages(spot_model, tmp_path):
    import resource

    client = Client(free_port())

    def status():
        with suppress(OSError):
            return client.ask("/health")[1]["status"]

    words = "serve", spot_model, "--port", client.port, "--log", tmp_path / "log"
    with (
        (tmp_path / "nohup.out").open("wb") as out,
        start(*words, stdout=out, stderr=subprocess.STDOUT) as process,
    ):
        try:
            wait_until(lambda: status() == "ok", 60)
            usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
            assert client.ask("/inspect", shot(1))[0] == 503 and status() == "cannot log"
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
            wait_until(lambda: status() == "ok", 60)
            assert client.verdict(shot(2))["verdict"] == "good"
            wait_until(lambda: "No verdicts until" in (tmp_path / "nohup.out").read_text(), 60)
        finally:
            process.kill()


def test_a_reader_that_falls_far_behind_gets_every_verdict_once(spot_model, tmp_path, monkeypatch):
    monkeypatch.setattr("qcsvm.cli.printing._MOST_WAITING", 3)
    reader, writer = full_pipe()
    with (
        station_of(spot_model, tmp_path / "log", Clock()) as station,
        open(writer, "w") as stream,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", stream)
        with printing_verdicts(station, "csv", has_files=True):
            scores = [conclude(station, shot(seed))["score"] for seed in range(20)]
            os.read(reader, 2**20)
    with open(reader) as pipe:
        rows = [row.split(",") for row in pipe.read().split() if not row.startswith("path")]
    assert [float(row[1]) for row in rows] == pytest.approx(scores)
