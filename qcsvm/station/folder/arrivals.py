"""The photos that wait for their verdict, and which of them is next."""

import json
import os
import sqlite3
from typing import NamedTuple

from qcsvm.core.files import Stamp
from qcsvm.station.folder.events import FileEvent

# With more photos than this ready, or one ready for longer, the line has fallen behind.
_MOST_IN_TURN = 50
_LONGEST_IN_TURN_SECONDS = 5.0

_PNG, _PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"
_JPEG, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


class Arrival(NamedTuple):
    """A file that waits. Times are of the station's clock, because a share's may be wrong."""

    name: str
    stamp: Stamp
    sign: FileEvent
    part: str | None  # its part's key; only where the recipe has views
    window: int | None  # the trigger in whose window it came
    is_backlog: bool  # it came before the start, or while the folder was out of reach
    is_new_frame: bool  # as far as one can tell unread, it was not just touched or moved
    was_written: bool  # here, as events have shown; so it is not an earlier photo that was moved
    since: float  # of its first event, or of the start of the look that found it
    waits_from: float  # when an idle station would have noticed it
    noticed: float  # by when it was surely there
    seen: float = 0.0  # when this stamp was first seen
    due: float = 0.0  # when to read it

    @property
    def turn(self) -> tuple[float, int]:
        return self.since, self.stamp.modified_ns


class Arrivals:
    """The queue, on disk so that a backlog takes no memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._run(
            "CREATE TABLE waiting (name PRIMARY KEY, part, is_backlog, since, modified, due, "
            "is_new_frame, arrival) WITHOUT ROWID"
        )
        self._run("CREATE INDEX turns ON waiting (is_backlog, since, modified, name, due)")
        self._run("CREATE INDEX dues ON waiting (due)")
        self._run("CREATE INDEX parts ON waiting (part) WHERE part IS NOT NULL")

    def put(self, arrival: Arrival) -> None:
        part = None if arrival.part is None else os.fsencode(arrival.part)
        order = arrival.is_backlog, arrival.since, float(arrival.stamp.modified_ns)
        rest = arrival.due, arrival.is_new_frame, json.dumps(arrival)
        row = os.fsencode(arrival.name), part, *order, *rest
        self._run("REPLACE INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def make_due_together(self, since: float) -> None:
        """Or the finds of one look would be read in the order of the listing."""
        finds = "is_backlog IN (0, 1) AND since = ?"
        last = f"SELECT max(due) FROM waiting INDEXED BY turns WHERE {finds}"
        self._run(f"UPDATE waiting SET due = ({last}) WHERE {finds}", (since, since))

    def remove(self, name: str) -> None:
        self._run("DELETE FROM waiting WHERE name = ?", (os.fsencode(name),))

    def _select(self, clauses: str, *values: object) -> list[Arrival]:
        rows = self._run(f"SELECT arrival FROM waiting {clauses}", values)
        fields = (json.loads(row[0]) for row in rows)
        return [
            Arrival(name, Stamp(*stamp), FileEvent(sign), *rest)
            for name, stamp, sign, *rest in fields
        ]

    def named(self, name: str) -> Arrival | None:
        return next(iter(self._select("WHERE name = ?", os.fsencode(name))), None)

    def of_part(self, part: str) -> list[Arrival]:
        return self._select("WHERE part = ? ORDER BY since, modified, name", os.fsencode(part))

    def has_frame_from(self, turn: tuple[float, int]) -> bool:
        """Whether a new frame waits that came at that turn or after it."""
        clauses = "is_backlog = 0 AND (since, modified) >= (?, ?) AND is_new_frame LIMIT 1"
        return bool(self._select(f"WHERE {clauses}", turn[0], float(turn[1])))

    def first_due(self) -> float | None:
        return self._run("SELECT min(due) FROM waiting").fetchone()[0]

    def next_ready(
        self, count: int, now: float, is_backlog: bool, keeps_order: bool
    ) -> list[Arrival]:
        """The first to have come; but behind, the last, whose parts may still be on the line."""

        def first(direction: str, skipped: int = 0) -> list[Arrival]:
            order = ", ".join(f"{column} {direction}" for column in ("since", "modified", "name"))
            clauses = (
                f"INDEXED BY turns WHERE is_backlog = ? AND due <= ? ORDER BY {order} LIMIT ?, ?"
            )
            return self._select(clauses, is_backlog, now, skipped, count)

        oldest = first("ASC")
        if not oldest or keeps_order:
            return oldest
        has_waited = not is_backlog and now - oldest[0].due > _LONGEST_IN_TURN_SECONDS
        return first("DESC") if has_waited or first("ASC", _MOST_IN_TURN) else oldest


def has_trailer(content: bytes) -> bool:
    """Only PNG and JPEG files say that they have ended."""
    if content.startswith(_PNG):
        return _PNG_END in content[-1024:]
    return content.startswith(_JPEG) and content.rstrip(b"\0\xff\r\n").endswith(_JPEG_END)


def looks_finished(content: bytes) -> bool:
    """Catches what decodes though it is unfinished: a missing trailer, or room not yet filled."""
    if content.startswith(_PNG):
        return has_trailer(content)
    if content.startswith(_JPEG):
        return has_trailer(content) or not content.endswith(b"\0")
    return any(content[-max(64, len(content) // 50) :])
