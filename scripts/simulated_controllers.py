"""The controllers of docs/controllers.md, for scripts/line_simulation.py."""

import struct

import numpy as np

# All times are in the controller's cycles.
CAMERA_DELAY, DEADLINE, TO_THE_GATE, QUIET = 2, 3, 7, 100


class Controller:
    """Passes a part if it was told `good` for it before the gate. `told` holds the log's number."""

    free_from = 0

    def __init__(self):
        self.told = {}

    def fired(self, part, cycle):
        pass


class ByHandshake(Controller):
    name = "handshake"

    def read(self, registers, cycle):
        is_valid, _, trigger, _, verdict, _, number = struct.unpack(">HIIHHfI", registers[86:])
        if is_valid and verdict == 1:
            self.told[trigger] = number


class ByPartId(Controller):
    name = "latest verdict, with IDs"

    def read(self, registers, cycle):
        verdict, _, counter = struct.unpack(">HHI", registers[:8])
        if verdict == 1:
            self.told.setdefault(int(registers[20:84].rstrip(b"\0")), counter)


class ByCounter(Controller):
    """Release 1.1 asked for neither the spacing nor the pause."""

    def __init__(self, is_spaced):
        super().__init__()
        self.name = "latest verdict, " + ("spaced" if is_spaced else "by the counter")
        self._is_spaced, self._counter, self._part = is_spaced, None, None

    def fired(self, part, cycle):
        self._part, self._noted, self._fired = part, self._counter, cycle
        self.free_from = np.inf

    def read(self, registers, cycle):
        verdict, heartbeat, counter = struct.unpack(">HHI", registers[:8])
        self._counter = counter if heartbeat else None
        if self._part is None:
            return
        has_moved = None not in (self._noted, self._counter) and counter != self._noted
        if has_moved or cycle >= self._fired + TO_THE_GATE:
            if has_moved and verdict == 1:
                self.told[self._part.id] = counter
            pause = 0 if has_moved and verdict != 4 else QUIET
            spaced = self._fired + CAMERA_DELAY + DEADLINE + 1 + pause
            self._part, self.free_from = None, spaced if self._is_spaced else 0
