import math
import socket

import numpy as np
import pytest
from helpers import command, train, wait_until
from line_helpers import HOST, entry, free_port, registers

pytest.importorskip("pymodbus")
from pymodbus.client import ModbusTcpClient

from qcsvm.deploy.station.adapters.modbus import modbus_server


@pytest.fixture
def port():
    return free_port()


def line(verdict, number=1, **rest):
    return entry(verdict, number=number, **{"late": False} | rest)


@pytest.mark.parametrize("kind", ["holding", "input"])
def test_the_registers_are_as_the_manual_lists_them(kind, port):
    with modbus_server((HOST, port), 70_000, hold=1000) as sink:
        at_start = registers(port, kind)
        assert (at_start["verdict"], at_start["counter"], at_start["age"]) == (0, 70_000, 65_535)
        assert math.isnan(at_start["score"]) and at_start["state"] == 0
        sink.beat(is_ready=True, is_drifting=True)
        for code, verdict in enumerate(["good", "defective", "review", "error"], 1):
            sink.send(line(verdict, 70_000 + code, score=-0.1 * code, threshold=0.5, part="Los ä"))
            found = registers(port, kind)
            assert (found["verdict"], found["counter"]) == (code, 70_000 + code)
            assert (found["score"], found["threshold"]) == (np.float32(-0.1 * code), 0.5)
            assert (found["state"], found["part"]) == (3, "Los ä") and found["age"] < 65_535


def test_a_verdict_that_is_stale_or_late_is_not_offered(port):
    with modbus_server((HOST, port), 0, hold=0.05) as sink:
        sink.send(line("good", score=1e300, name="x" * 100 + "\udcff.png"))
        wait_until(lambda: registers(port)["age"] >= 1)
        sink.send(line("good", 2, late=True))
        found = registers(port)
        assert (found["verdict"], found["counter"]) == (0, 1) and found["part"].endswith("x?.png")


def test_the_heartbeat_moves_only_while_the_work_does(port):
    with modbus_server((HOST, port), 0, hold=1000) as sink:
        sink.beat(True, False)
        sink.send(line("good"))
        first = registers(port)["heartbeat"]
        wait_until(lambda: registers(port)["age"] >= 2)
        assert registers(port)["heartbeat"] == first != 0
        sink.beat(True, False)
        assert registers(port)["heartbeat"] > first


def test_nothing_can_be_written_and_any_unit_id_is_answered(port):
    with modbus_server((HOST, port), 0, 10), ModbusTcpClient(HOST, port=port) as client:
        assert client.write_register(0, 1).isError() and client.write_coil(0, True).isError()
        assert client.read_coils(0).isError() and client.read_holding_registers(42).isError()
        for unit in (0, 1, 255):
            assert client.read_holding_registers(0, device_id=unit).registers == [0]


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
