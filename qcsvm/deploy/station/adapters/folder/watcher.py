"""Giving each photo that arrives in a folder one verdict, or each part where there are views."""

import os
import sqlite3
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from qcsvm.core.errors import listed
from qcsvm.core.limits import MAX_PHOTO_BYTES
from qcsvm.core.progress import log
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.deploy.station.adapters.folder.arrivals import Arrival, Arrivals
from qcsvm.deploy.station.adapters.folder.events import FileEvent, FileEvents
from qcsvm.deploy.station.adapters.folder.finished import has_trailer, looks_finished
from qcsvm.deploy.station.adapters.folder.known_files import KnownFiles, stamp_of
from qcsvm.deploy.station.adapters.folder.scanner import Scanner, Timing, WatchedFolder
from qcsvm.deploy.station.outcome import Outcome, Shot, detail_of, sha256_of, views_to_gather
from qcsvm.deploy.station.recorder import Recorder
from qcsvm.model.decision import ERROR, REVIEW
from qcsvm.model.file import ModelFile
from qcsvm.model.inspector import identified
from qcsvm.model.results import Detail

# A backlog is logged in batches, because each write waits for the disk.
_SECONDS_A_BATCH = 0.02
_RETRY_SECONDS = 0.25
_LONGEST_SLEEP_SECONDS = 0.1
_UNFINISHED = "the file ends as a half-written one does; if all photos do, set --patience 0"


@dataclass
class _Part:
    """The photos of a part so far."""

    name: str | None
    deadline: float
    shots: list[Shot] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)

    def holds(self, name: str) -> bool:
        return any(shot.name == name for shot in self.shots)


class Watcher:
    def __init__(
        self,
        stored: ModelFile,
        folder: WatchedFolder,
        timing: Timing,
        recorder: Recorder,
        database: sqlite3.Connection,
        events: FileEvents | None,
    ) -> None:
        """Without `events` it works off what is there, from the oldest photo to the newest."""
        self._stored, self._folder, self._timing = stored, folder, timing
        self._views = views_to_gather(stored)
        self._recorder, self._events = recorder, events
        self._known = KnownFiles(database, folder.path, recorder.logbook)
        self._arrivals = Arrivals(database)
        self.scanner = Scanner(folder, timing, self._known, self._arrivals, self._part_of, events)
        self._open_parts: dict[str, _Part] = {}
        self._outcomes: list[Outcome] = []
        self._newest_turn = 0.0, 0
        self._rotations, self._notes_too_many = 0, False
        if self._known.models - {stored.sha256}:
            log.warning(
                "The log holds verdicts of another model, and those photos are not inspected "
                "again. For that, choose another --log."
            )

    @property
    def is_idle(self) -> bool:
        has_work = self._open_parts or self._arrivals.first_due() is not None
        return bool(self.scanner.looks) and not has_work

    def step(self) -> None:
        """Do the next few milliseconds of work, or one photo's if that takes longer."""
        self.scanner.hear()
        if not self._next(is_old=False):
            self.scanner.look()
        deadline = time.monotonic() + _SECONDS_A_BATCH
        while arrival := self._next(is_old=False) or self._next(is_old=True):
            self._take(arrival)
            if time.monotonic() > deadline or (self._events and not arrival.is_old):
                break
            self.scanner.hear()
        self._close_parts()
        outcomes, self._outcomes = self._outcomes, []
        if outcomes:
            self._recorder.record(outcomes, syncs=True)
        self._recorder.beat(is_ready=not self.scanner.unlisted)
        # Noted at once, and again without the files that are gone once that is clear.
        rotations, is_idle = self._recorder.logbook.rotations, self.is_idle
        if rotations != self._rotations or (is_idle and self._notes_too_many):
            unlogged = {x.name for part in self._open_parts.values() for x in part.arrivals}
            self._known.outlast_rotation(unlogged, knows_every_file=is_idle)
            self._rotations, self._notes_too_many = rotations, not is_idle

    def sleep(self) -> None:
        """Until there is work, or the heartbeat is due."""
        now, due = time.monotonic(), self._arrivals.first_due()
        moments = [now + _LONGEST_SLEEP_SECONDS, self.scanner.next_look, *([due] if due else [])]
        if (seconds := min(moments) - now) > 0:
            (self._events.wait if self._events else time.sleep)(seconds)

    def _next(self, is_old: bool) -> Arrival | None:
        # The order of the old photos is known only once all have been seen.
        if is_old and not self.scanner.looks:
            return None
        return self._arrivals.next_ready(time.monotonic(), is_old, self._events is None)

    def _record(self, name: str) -> PhotoRecord:
        return identified(self._stored.model, PhotoRecord(self._folder.path_of(name), name, ""))

    def _part_of(self, name: str) -> str | None:
        """The part whose other views the photo must wait for."""
        if not self._views:
            return None
        record = self._record(name)
        return record.part if record.part and record.view in self._views else None

    def _take(self, arrival: Arrival) -> None:
        if arrival.part is None:
            if shot := self._shot(arrival):
                part = self._record(arrival.name).part or None
                self._close(_Part(part, 0, [shot], [arrival]))
            return
        # All of a part at once: in a backlog, its views may lie thousands of photos apart.
        now = time.monotonic()
        for each in self._arrivals.of_part(arrival.part):
            if each.due <= now and (shot := self._shot(each)):
                self._gather(arrival.part, each, shot)

    def _gather(self, name: str, arrival: Arrival, shot: Shot) -> None:
        if name in self._open_parts and self._open_parts[name].holds(arrival.name):
            # The camera has gone on to the next part, under the same name.
            self._close(self._open_parts.pop(name))
        part = self._open_parts.setdefault(name, _Part(name, time.monotonic() + self._timing.wait))
        part.shots.append(shot)
        part.arrivals.append(arrival)

    def _close_parts(self) -> None:
        views, now = set(self._views), time.monotonic()
        for name, part in list(self._open_parts.items()):
            is_due = now >= part.deadline or views <= {shot.view for shot in part.shots}
            # A photo that has arrived counts, even if it is still being written.
            if is_due and all(part.holds(each.name) for each in self._arrivals.of_part(name)):
                self._close(self._open_parts.pop(name))

    def _close(self, part: _Part) -> None:
        turn = max(arrival.turn for arrival in part.arrivals)
        is_late = turn < self._newest_turn or all(arrival.is_old for arrival in part.arrivals)
        self._newest_turn = self._newest_turn if is_late else turn
        self._outcomes.append(Outcome(self._stored, part.name, part.shots, is_late))

    def _shot(self, arrival: Arrival) -> Shot | None:
        """None for a file that is not finished, or has had its verdict."""
        name, stamp, path = arrival.name, arrival.stamp, self._folder.path_of(arrival.name)
        content, failure = _read(path, stamp.bytes)
        if (after := stamp_of(path)) != stamp:
            self.scanner.start_over(arrival, after)
            return None
        sha256, view = sha256_of(content), self._record(name).view
        is_known = self._known.has_photo(name, stamp, sha256, arrival.was_written)
        detail = None if is_known else self._detail(arrival, view, content, failure)
        if not (is_known or detail):
            self._arrivals.put(arrival._replace(due=time.monotonic() + _RETRY_SECONDS))
            return None
        self._arrivals.remove(name)
        self._known.remember(name, stamp, sha256)
        kept = content if self._recorder.archive else None
        return Shot(detail, view, kept, sha256, path, name, stamp) if detail else None

    def _detail(
        self, arrival: Arrival, view: str, content: bytes | None, failure: str
    ) -> Detail | None:
        """None while the file may yet be finished."""
        waited, timing = time.monotonic() - arrival.seen, self._timing
        is_settled = waited >= timing.full_settle
        is_overdue = is_settled and waited >= timing.patience
        if content is None:
            return Detail.of_failure(f"the photo cannot be read: {failure}") if is_overdue else None
        is_whole = looks_finished(content)
        is_vouched_for = is_settled or arrival.sign != FileEvent.APPEARED or has_trailer(content)
        if not (is_overdue or (is_whole and is_vouched_for)):
            return None
        if self._views and arrival.part is None:
            return Detail.of_failure(
                f"the name {arrival.name} gives no part, or none of the views {listed(self._views)}"
            )
        detail = detail_of(self._stored, view, content)
        if detail.inspection.verdict == ERROR:
            return detail if is_overdue else None
        if timing.patience and not is_whole:
            doubted = replace(detail.inspection, verdict=REVIEW, reason=_UNFINISHED)
            return replace(detail, inspection=doubted)
        return detail


def _read(path: str, size: int) -> tuple[bytes | None, str]:
    """A file's content, or the reason why there is none."""
    if not os.path.isfile(path) or size > MAX_PHOTO_BYTES:
        return None, "it is not a file of a photo's size"
    try:
        return Path(path).read_bytes(), ""
    except OSError as error:
        return None, str(error.strerror)
