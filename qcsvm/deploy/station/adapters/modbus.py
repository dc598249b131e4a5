"""The latest verdict as Modbus TCP registers. docs/controllers.md lists them."""

import logging
import math
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from qcsvm.core.errors import QcsvmError
from qcsvm.deploy.station.adapters.event_loop import background_loop
from qcsvm.deploy.station.log.lines import LogLine

# 0 is what a controller holds before its first read and after a failed one, so it means "none".
_CODES = {"good": 1, "defective": 2, "review": 3, "error": 4}
_PART_BYTES = 64
# verdict, heartbeat, counter, score, age, state, threshold, part
_LAYOUT = struct.Struct(f">HHIfHHf{_PART_BYTES}s")
_COUNT = _LAYOUT.size // 2
_READS = 3, 4  # of holding registers, and of input registers
_LARGEST = 0xFFFF


def _single(number: float | None) -> float:
    largest = float(np.finfo(np.float32).max)
    return math.nan if number is None else max(-largest, min(number, largest))


class Registers:
    """Each read is of one verdict: a new one replaces the old as a whole."""

    def __init__(self, last_number: int, hold: float) -> None:
        self._hold = hold
        # A restart shows no verdict, for the part of the last one is long gone.
        self._latest: tuple[LogLine, float] = {"number": last_number}, -math.inf
        self._started, self._heartbeat, self._state = time.monotonic(), 0, 0

    def send(self, line: LogLine) -> None:
        # A controller takes the latest verdict for that of the part in front of it.
        if not line["late"]:
            self._latest = line, time.monotonic()

    def beat(self, is_ready: bool, is_drifting: bool) -> None:
        self._heartbeat = int(10 * (time.monotonic() - self._started)) % _LARGEST + 1
        self._state = is_ready + 2 * is_drifting

    def values(self) -> tuple[int, ...]:
        line, since = self._latest
        age = time.monotonic() - since
        part = line.get("part") or line.get("name") or ""
        content = _LAYOUT.pack(
            _CODES.get(line.get("verdict", ""), 0) if age <= self._hold else 0,
            self._heartbeat,
            line["number"] % 2**32,
            _single(line.get("score")),
            int(min(10 * age, _LARGEST)),
            self._state,
            _single(line.get("threshold")),
            # The end of a long name is what tells it from the next.
            part.encode("utf-8", "replace")[-_PART_BYTES:],
        )
        return struct.unpack(f">{_COUNT}H", content)


@contextmanager
def modbus_server(address: tuple[str, int], last_number: int, hold: float) -> Iterator[Registers]:
    registers = Registers(last_number, hold)

    async def refresh(
        function: int, _: int, __: int, ___: int, held: list[int], ____: object
    ) -> ExcCodes | None:
        if function not in _READS:
            return ExcCodes.ILLEGAL_FUNCTION
        held[:_COUNT] = registers.values()
        return None

    async def start() -> ModbusTcpServer:
        block = SimData(0, count=_COUNT, datatype=DataType.REGISTERS, readonly=True)
        # The id 0 answers for every unit id.
        server = ModbusTcpServer(SimDevice(0, block, action=refresh), address=address)
        await server.serve_forever(background=True)
        return server

    # It would print a dump of each frame that it cannot make sense of.
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
    with background_loop() as loop:
        try:
            # pymodbus would not say why it cannot listen.
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            socket.create_server(address, family=family).close()
            server = loop.run(start())
        except (OSError, RuntimeError) as error:
            raise QcsvmError(
                f"Cannot offer Modbus on {address[0]}:{address[1]}: {error}. Choose another "
                "--modbus; a port below 1024 may need special rights."
            ) from error
        try:
            yield registers
        finally:
            loop.run(server.shutdown())
