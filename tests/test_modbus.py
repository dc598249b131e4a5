"""The registers and the handshake, through a real Modbus client."""

import math
import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import command, train, wait_until
from line_helpers import (
    HOST,
    Clock,
    conclude,
    entries,
    free_port,
    registers,
    running,
    serving,
    shot,
    station_of,
    watching,
)

pytest.importorskip("pymodbus")
from pymodbus.client import ModbusTcpClient

from qcsvm.deploy.station import jobs
from qcsvm.deploy.station.adapters.modbus import modbus_server

GOOD, DEFECTIVE, REVIEW, ERROR = 1, 2, 3, 4


class Controller:
    """A client of the handshake, at the addresses that the manual lists."""

    def __init__(self, client, port):
        self.client, self.port = client, port

    def _read(self):
        return self.client.read_holding_registers(42, count=12).registers

    @property
    def latest(self):
        found = registers(self.port)
        return found["verdict"], found["part"]

    @property
    def is_ready(self):
        return bool(self._read()[0])

    def trigger(self, number, recipe=0):
        """Whether it was accepted."""
        assert not self.client.write_registers(100, [*divmod(number, 2**16), recipe]).isError()
        return self._read()[2:4] == list(divmod(number, 2**16))

    def results(self):
        """The trigger, the recipe and the verdict of each, which it acknowledges."""
        found = []
        while (words := self._read())[1]:
            found.append((words[4] << 16 | words[5], *words[6:8]))
            self.client.write_registers(103, words[4:6])
        return found


@contextmanager
def connected(station, hold=1000):
    port = free_port()
    with modbus_server(station, (HOST, port), hold), ModbusTcpClient(HOST, port=port) as client:
        yield Controller(client, port)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def line_with(spot_model, log):
    @contextmanager
    def line(**rules):
        with station_of(spot_model, log, Clock(), **rules) as station, connected(station) as plc:
            station.beat()
            yield station, plc

    return line


def after(station, seconds):
    station.clock.now += seconds
    station.beat()
    station.tick(station.clock())


@pytest.mark.parametrize("kind", ["holding", "input"])
def test_the_registers_are_as_the_manual_lists_them(kind, spot_model, log):
    with station_of(spot_model, log) as station:
        conclude(station, shot(0))
    with station_of(spot_model, log, Clock()) as station, connected(station, hold=5) as plc:
        found = registers(plc.port, kind)
        assert (found["verdict"], found["counter"], found["age"]) == (0, 1, 65_535)
        assert math.isnan(found["score"]) and found["state"] == found["heartbeat"] == 0
        for code, frame in enumerate([shot(1), shot(2, True), shot(1), b"none"], 1):
            line = conclude(station, frame, f"Los ä{code}")
            after(station, 0.55)
            found = registers(plc.port, kind)
            assert (found["verdict"], found["counter"]) == (code, 1 + code)
            assert (found["state"], found["age"], found["part"]) == (1, 5, f"Los ä{code}")
            np.testing.assert_equal(found["score"], np.float32(line["score"]))
        conclude(station, shot(3), "x" * 100 + "\udcff.png")
        after(station, 5.1)
        assert plc.latest == (0, "x" * 59 + "?.png")


def test_the_heartbeat_stops_when_the_workers_stick(spot_model, log, monkeypatch):
    may_go_on, stuck = threading.Event(), []
    with serving(spot_model, log, deadline=3) as client, connected(client.station) as plc:
        clock, inspect = client.station.clock, jobs.inspect_photos

        def stick(*arguments, **options):
            stuck.append(True)
            may_go_on.wait()
            return inspect(*arguments, **options)

        monkeypatch.setattr(jobs, "inspect_photos", stick)
        with (
            client.unfinished("Content-Length: 1", body=b"x") as first,
            client.unfinished("Content-Length: 1", body=b"y") as second,
        ):
            wait_until(lambda: len(stuck) == 2, 30)
            before = registers(plc.port)
            clock.now += 4
            found, health = registers(plc.port), client.ask("/health")
            may_go_on.set()
            first(), second()
        assert (before["state"], found["state"], found["heartbeat"]) == (1, 0, before["heartbeat"])
        assert (health[0], health[1]["status"]) == (503, "stalled")
        assert registers(plc.port)["heartbeat"] != before["heartbeat"]


def test_a_slow_upload_is_never_shown_for_the_next_part(spot_model, log):
    slow = [shot(1), shot(2)]
    with serving(spot_model, log) as client, connected(client.station) as plc:
        with client.unfinished(f"Content-Length: {len(slow[0])}", query="?part=A") as answer:
            wait_until(lambda: client.intake.under_way, 30)
            client.verdict(shot(3, True), "?part=B")
            line = answer(slow[0])[1]
        assert (line["verdict"], line["late_cause"]) == ("good", "overtaken")
        assert plc.latest == (DEFECTIVE, "B")
        # The next part has no verdict yet, and the controller waits for it.
        with client.unfinished(f"Content-Length: {len(slow[1])}", query="?part=C") as answer:
            wait_until(lambda: client.intake.under_way, 30)
            with client.unfinished("Content-Length: 500", query="?part=D"):
                wait_until(lambda: client.intake.under_way == 2, 30)
                assert answer(slow[1])[1]["verdict"] == "good"
                assert plc.latest == (DEFECTIVE, "B")


def test_the_verdict_of_a_client_that_has_hung_up_is_not_shown(spot_model, log, monkeypatch):
    has_begun, may_go_on, inspect = threading.Event(), threading.Event(), jobs.inspect_photos
    with serving(spot_model, log) as client, connected(client.station) as plc:

        def slowly(*arguments, **options):
            has_begun.set()
            may_go_on.wait()
            return inspect(*arguments, **options)

        monkeypatch.setattr(jobs, "inspect_photos", slowly)
        with client.unfinished(f"Content-Length: {len(shot(1))}", body=shot(1)):
            has_begun.wait()
        client.ask("/health")
        may_go_on.set()
        wait_until(lambda: not client.intake.under_way, 30)
        assert entries(log)[0]["late_cause"] == "abandoned" and plc.latest == (0, "")


@pytest.mark.parametrize("events", [False, True])
def test_a_file_that_is_written_slowly_is_not_shown_for_the_next(events, spot_model, log, tmp_path):
    folder = tmp_path / "in"
    with (
        watching(spot_model, folder, log, events, patience=1000) as watch,
        connected(watch.station) as plc,
    ):
        watch.poll()
        (folder / "a.png").write_bytes(shot(1)[:100])
        watch.poll()
        (folder / "b.png").write_bytes(shot(2, True))
        watch.until()
        (folder / "a.png").write_bytes(shot(1))
        assert watch.until()[0]["late_cause"] == "overtaken" and plc.latest == (DEFECTIVE, "b.png")


def test_only_a_new_frame_keeps_the_verdict_before_it_from_the_registers(spot_model, log, tmp_path):
    folder = tmp_path / "in"
    with watching(spot_model, folder, log, patience=1000) as watch, connected(watch.station) as plc:
        watch.poll()
        (folder / "a.png").write_bytes(shot(1, True))
        watch.until()
        (folder / "b.png").write_bytes(shot(2))
        watch.watcher.scanner.look()
        (folder / "a.png").rename(folder / "done.png")
        assert watch.until() and plc.latest == (GOOD, "b.png")
        (folder / "c.png").write_bytes(shot(3))
        watch.watcher.scanner.look()
        (folder / "d.png").write_bytes(shot(4, True)[:100])
        assert watch.until()[0]["verdict"] == "good" and plc.latest == (GOOD, "b.png")


def test_nothing_can_be_written_without_the_handshake(line_with):
    with line_with() as (_, plc):
        client = plc.client
        assert client.write_register(0, 1).isError() and client.write_coil(0, True).isError()
        assert client.write_registers(100, [0, 1, 0]).isError()
        assert client.read_coils(0).isError() and client.read_holding_registers(42).isError()
        for unit in (0, 1, 255):
            assert client.read_holding_registers(0, device_id=unit).registers == [0]


def test_the_handshake_takes_only_whole_ids_at_its_own_addresses(line_with):
    with line_with(has_handshake=True, deadline=5) as (_, plc):
        for address, count in ((0, 1), (42, 12), (60, 1), (99, 4), (100, 2), (101, 2), (104, 2)):
            assert plc.client.write_registers(address, [1] * count).isError()
        assert (
            plc.client.write_register(101, 1).isError() and plc.client.write_coil(100, 1).isError()
        )
        both = {"read_address": 42, "read_count": 4, "write_address": 100}
        assert plc.client.readwrite_registers(**both, values=[1, 2, 0, 0, 0]).registers == [
            1,
            0,
            1,
            2,
        ]


def test_each_result_names_its_trigger_and_waits_for_its_acknowledgement(line_with, log):
    with line_with(has_handshake=True, deadline=5) as (station, plc):
        assert all(map(plc.trigger, [70_001, 70_002, 70_002, 70_003]))
        after(station, 1)
        conclude(station, shot(2, True), trigger=70_002)
        conclude(station, shot(1), trigger=70_001, turn=(0, 0))
        plc.client.write_registers(103, list(divmod(70_001, 2**16)))
        assert plc.results() == [(70_002, 0, DEFECTIVE), (70_001, 0, GOOD)]
        after(station, 4.5)
        assert plc.trigger(70_004) and not plc.trigger(70_001)
        # Its frame comes after all, while the next part waits.
        assert conclude(station, shot(3), trigger=70_003)["reason_code"] == "trigger_in_doubt"
        assert plc.results() == [(70_003, 0, ERROR)]
        conclude(station, shot(4), trigger=70_004, is_backlog=True)
        assert plc.results() == [(70_004, 0, REVIEW)]
    assert [line["reason_code"] for line in entries(log)].count("no_frame") == 1
    assert "5 verdict(s)" in command("log", log).stdout


def test_a_frame_that_came_before_its_trigger_is_another_parts(spot_model, log, tmp_path):
    rules, frame = {"has_handshake": True, "deadline": 5, "clock": Clock()}, shot(1)
    with (
        serving(spot_model, log, **rules) as client,
        connected(client.station) as plc,
        client.unfinished(f"Content-Length: {len(frame)}", query="?trigger=8") as answer,
    ):
        wait_until(lambda: client.intake.under_way, 30)
        client.station.clock.now += 0.1
        assert plc.trigger(8) and "before its trigger" in answer(frame)[1]["reason"]
        assert plc.results() == [(8, 0, REVIEW)]
    folder, patterns = tmp_path / "in", (None, "([0-9]+)")
    with (
        watching(spot_model, folder, log, False, rules, patterns, settle=0.1) as watch,
        connected(watch.station) as plc,
    ):
        watch.poll()
        (folder / "9.png").write_bytes(shot(2))
        watch.poll()
        watch.station.clock.now += 0.2
        assert plc.trigger(9) and watch.until() and plc.results() == [(9, 0, REVIEW)]


def test_a_trigger_is_not_accepted_without_room_or_readiness(line_with):
    with line_with(has_handshake=True, deadline=5) as (station, plc):
        assert [plc.trigger(number) for number in range(1, 34)] == [True] * 32 + [False]
        after(station, 6)
        assert not plc.is_ready and len(plc.results()) == 32 and plc.is_ready
        station.tick(station.clock(), can_list=False)
        assert not (plc.is_ready or plc.trigger(33))


def test_a_trigger_chooses_the_recipe(spot_model, log, tmp_path):
    (folder := tmp_path / "recipes").mkdir()
    for name in ("7-lid", "12-cup"):
        (folder / f"{name}.qcsvm").write_bytes(spot_model.read_bytes())
    with (
        station_of(folder, log, Clock(), has_handshake=True, deadline=5) as station,
        connected(station) as plc,
    ):
        station.beat()
        for trigger, (number, named) in enumerate(
            [(7, None), (12, "7-lid"), (3, None), (0, "12")], 1
        ):
            plc.trigger(trigger, number)
            conclude(station, shot(trigger), trigger=trigger, recipe=named)
        assert plc.results() == [(1, 7, GOOD), (2, 12, ERROR), (3, 3, ERROR), (4, 0, GOOD)]
    assert [line["recipe"] for line in entries(log)] == ["7-lid", "7-lid", "3", "12-cup"]


def test_frames_without_an_id_are_tied_by_their_windows(spot_model, log, tmp_path):
    folder, rules = tmp_path / "in", {"has_handshake": True, "camera_delay": 1, "deadline": 5}
    with (
        watching(spot_model, folder, log, rules=rules | {"clock": Clock()}) as watch,
        connected(watch.station) as plc,
    ):

        def wait(seconds):
            watch.station.clock.now += seconds
            watch.poll()

        def part(number, *seeds):
            assert plc.trigger(number) and not plc.is_ready
            for seed in seeds:
                (folder / "latest.png").write_bytes(shot(seed))
                wait(0.1)
            assert not plc.results()
            wait(1)
            return plc.results()

        wait(0)
        assert not plc.is_ready
        wait(10)
        assert part(1, 1) == [(1, 0, GOOD)] and part(2, 2, 3) == [(2, 0, ERROR)]
        wait(10)
        assert part(3) == [(3, 0, ERROR)] and not plc.trigger(4)
        wait(9)
        (folder / "latest.png").write_bytes(shot(4))
        assert watch.poll()[0]["reason_code"] == "trigger_in_doubt"
        wait(9)
        assert not plc.is_ready
        wait(1)
        assert part(4, 5) == [(4, 0, GOOD)]


def test_the_command_ties_a_file_to_its_trigger_by_name(spot_model, log, tmp_path):
    (folder := tmp_path / "in").mkdir()
    words = (
        "watch",
        spot_model,
        folder,
        "--log",
        log,
        "--modbus",
        (port := free_port()),
        "--handshake",
    )
    assert "--trigger-pattern" in command(*words, status=2).stderr
    with (
        running(
            *words, "--trigger-pattern", r"([0-9]+)\.", "--deadline", 100, "--port", 0
        ) as process,
        ModbusTcpClient(HOST, port=port) as client,
    ):
        plc, results = Controller(client, port), []
        assert plc.trigger(412) and "status page is http://" in process.said
        (folder / "cam1-000412.png").write_bytes(shot(1, True))
        wait_until(lambda: results.extend(plc.results()) or results, 30)
    assert results == [(412, 0, DEFECTIVE)]


def test_what_cannot_work_is_refused_by_name(spot_model, spots, tmp_path):
    words = spots, "--log", tmp_path / "log", "--once", "--modbus"
    with socket.create_server((HOST, 0)) as taken:
        assert (
            "in use"
            in command("watch", spot_model, *words, taken.getsockname()[1], status=1).stderr
        )
    assert "192.168.0.5:502" in command("watch", spot_model, *words, "plc", status=2).stderr
    classifier = train(tmp_path, {"path": spots, "task": "classification"}) / "model.qcsvm"
    assert "for inspection" in command("watch", classifier, *words, free_port(), status=2).stderr
    assert "needs --modbus" in command("serve", spot_model, "--handshake", status=2).stderr
