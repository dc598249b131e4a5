"""Gathering the views of each part, without ever pairing those of two parts."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from qcsvm.core.verdicts import Reason, ReasonCode
from qcsvm.results.log_lines import LogLine
from qcsvm.station.folder.arrivals import Arrival
from qcsvm.station.folder.file_names import FrameLabel, part_key
from qcsvm.station.jobs import Frame

_REMEMBERED_IDS = 10_000
_REUSED = Reason(
    ReasonCode.REUSED_PART_ID,
    "the part's ID was used just before, so the views may be of two parts; give each its own",
)


@dataclass
class OpenPart:
    """The frames of a part so far."""

    label: FrameLabel
    waits_until: float = 0.0
    doubt: Reason = field(default_factory=Reason)
    frames: list[Frame] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)

    def holds(self, name: str) -> bool:
        return any(frame.name == name for frame in self.frames)

    @property
    def has_every_view(self) -> bool:
        return set(self.label.recipe.views) <= {frame.view for frame in self.frames}

    @property
    def turn(self) -> tuple[float, int]:
        return min(arrival.turn for arrival in self.arrivals)


class UsedIds:
    """The IDs of recent parts with views. Where two parts under one ID may be less than `wait`
    apart, a lost frame would pair their views, and nothing in the frames would show it."""

    def __init__(self, wait: float, logged: Iterable[LogLine]) -> None:
        self._wait = wait
        # For each ID: from when on it may be used again.
        self._free_from: OrderedDict[str, float] = OrderedDict()
        for line in logged:
            if "photos" in line:
                key = part_key(line.get("recipe"), line.get("trigger"), line["part"])
                self.add(key, -math.inf, line.get("reason_code") != ReasonCode.MISSING_VIEW)

    def add(self, key: str, now: float, had_every_view: bool) -> None:
        self._free_from.pop(key, None)
        # The view that was missing may come at any time.
        self._free_from[key] = now + self._wait if had_every_view else math.inf
        if len(self._free_from) > _REMEMBERED_IDS:
            self._free_from.popitem(last=False)

    def doubt_about(self, key: str, now: float) -> Reason:
        # One ID twice running is a camera that has only one, however long the pause was.
        is_last = key == next(reversed(self._free_from), None)
        return _REUSED if is_last or now < self._free_from.get(key, -math.inf) else Reason()
