"""Giving each photo that arrives in a folder one verdict, or each part where there are views."""

import os
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, wait
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from qcsvm.core.errors import listed
from qcsvm.core.files import stamp_of
from qcsvm.core.progress import log
from qcsvm.core.size_limits import MAX_PHOTO_BYTES
from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.model.inspection import Detail
from qcsvm.station.folder.arrivals import Arrival, Arrivals, has_trailer, looks_finished
from qcsvm.station.folder.events import FileEvent, FileEvents
from qcsvm.station.folder.known_files import KnownFiles
from qcsvm.station.folder.parts import FrameLabel, OpenPart, UsedIds, WatchedFolder
from qcsvm.station.folder.scanner import Scanner, WatchTiming
from qcsvm.station.jobs import Job, JudgedFrame, judge_photo, sha256_of
from qcsvm.station.recipes import UnknownRecipe
from qcsvm.station.repeated_frames import REMEMBERED_PARTS
from qcsvm.station.station import CannotLog, Station, StationStatus

# A backlog is worked off in batches, because each tick waits for the disk.
_SECONDS_A_BATCH = 0.02
_RETRY_SECONDS = 0.25
_LONGEST_SLEEP_SECONDS = 0.1
_UNFINISHED = "the file ends as a half-written one does; if all photos do, set --patience 0"


@dataclass(frozen=True)
class _File:
    """An arrival, as it was read."""

    arrival: Arrival
    label: FrameLabel
    content: bytes | None
    sha256: str | None
    failure: str  # why there is no content


class Watcher:
    """Makes a job of each part whose files are finished.

    Its thread beats, and waits while the pool judges. So a photo that sticks stops the heartbeat.
    """

    def __init__(
        self,
        station: Station,
        pool: Executor,
        folder: WatchedFolder,
        timing: WatchTiming,
        database: sqlite3.Connection,
        events: FileEvents | None,
        once: bool = False,
    ) -> None:
        """With `once` it works off what is there, from the oldest photo to the newest."""
        self._station, self._clock, self._folder = station, station.clock, folder
        self._pool, self._timing, self._events, self._once = pool, timing, events, once
        self._known = KnownFiles(database, folder.path, station.logbook)
        self._arrivals = Arrivals(database)
        self.scanner = Scanner(station, folder, timing, self._known, self._arrivals, events)
        self._used_ids = UsedIds(timing.wait, station.logbook.last_lines(REMEMBERED_PARTS))
        self._open_parts: dict[str, OpenPart] = {}
        # Parts that have all the frames that they will get, until the log has taken them.
        self._closed_parts: deque[OpenPart] = deque()
        self._rotations, self._notes_too_many = 0, False
        in_use = {recipe.stored.sha256 for recipe in station.recipes.loaded.values()}
        if self._known.models - in_use - {""}:
            log.warning(
                "The log holds verdicts of another model, and those photos are not inspected "
                "again. For that, choose another --log."
            )

    @property
    def _unlogged_parts(self) -> list[OpenPart]:
        return [*self._open_parts.values(), *self._closed_parts]

    @property
    def is_idle(self) -> bool:
        has_work = self._unlogged_parts or self._arrivals.first_due() is not None
        return bool(self.scanner.looks) and not has_work

    @property
    def _can_log(self) -> bool:
        # With `once` nobody waits for the disk to be cleared, so the next verdict ends the run.
        return self._once or self._station.status != StationStatus.CANNOT_LOG

    def step(self) -> None:
        """Do the next few milliseconds of work, or one photo's if that takes longer."""
        self.scanner.hear()
        if not self._next(is_backlog=False):
            self.scanner.look()
        batch_ends = time.monotonic() + _SECONDS_A_BATCH
        while arrivals := self._next(is_backlog=False) or self._next(is_backlog=True):
            self._take(arrivals)
            if time.monotonic() > batch_ends or not (self._once or arrivals[0].is_backlog):
                break
            self.scanner.hear()
        self._close_parts()
        self._conclude()
        # Not before the first look is done, or a new frame could be taken for a backlog.
        if self.scanner.looks:
            self._station.beat()
        self._station.tick(self.scanner.listed_until, can_list=not self.scanner.unlisted)
        # Noted at once, and again without the files that are gone once that is clear.
        rotations, is_idle = self._station.logbook.rotations, self.is_idle
        if self._can_log and (rotations != self._rotations or (is_idle and self._notes_too_many)):
            unlogged = {x.name for part in self._unlogged_parts for x in part.arrivals}
            self._known.outlast_rotation(unlogged, knows_every_file=is_idle)
            self._rotations, self._notes_too_many = rotations, not is_idle

    def sleep(self) -> None:
        """Until there is work, or the heartbeat is due."""
        now, due = self._clock(), self._arrivals.first_due() if self._can_log else None
        moments = [now + _LONGEST_SLEEP_SECONDS, self.scanner.next_look, *([due] if due else [])]
        if (seconds := min(moments) - now) > 0:
            (self._events.wait if self._events else time.sleep)(seconds)
        self._station.note_absence(now)

    def _next(self, is_backlog: bool) -> list[Arrival]:
        """One for each core. A photo that is alone gets them all."""
        # The order of a backlog is known only once all of it has been seen.
        if (is_backlog and not self.scanner.looks) or not self._can_log:
            return []
        count = self._station.recipes.cores
        return self._arrivals.next_ready(count, self._clock(), is_backlog, keeps_order=self._once)

    def _take(self, arrivals: list[Arrival]) -> None:
        read = (self._read(*each) for each in self._labelled(arrivals))
        awake, is_busy = self._clock(), True
        judging = {self._pool.submit(self._detail, file): file for file in read if file}
        while is_busy:
            # In short waits, which tell a frozen process from a slow model.
            is_busy = bool(wait(judging, _LONGEST_SLEEP_SECONDS).not_done)
            self._station.note_absence(awake)
            awake = self._clock()
        for future, file in judging.items():
            arrival, label, name = file.arrival, file.label, file.arrival.name
            if (detail := future.result()) is None:
                self._arrivals.put(arrival._replace(due=self._clock() + _RETRY_SECONDS))
                continue
            self._note_done(file)
            path = self._folder.path_of(name)
            frame = JudgedFrame(
                detail, label.view, file.content, file.sha256, path, name, arrival.stamp
            )
            if arrival.part is None:
                self._closed_parts.append(OpenPart(label, frames=[frame], arrivals=[arrival]))
            else:
                self._gather(arrival.part, label, arrival, frame)

    def _labelled(self, arrivals: list[Arrival]) -> Iterator[tuple[Arrival, FrameLabel]]:
        """With the other views of their parts, which a backlog may hold thousands of photos on."""
        # One model judges a part, even if its file is replaced between two views.
        recipes = {key: part.label.recipe for key, part in self._open_parts.items()}
        whole = (self._arrivals.of_part(x.part) if x.part else [x] for x in arrivals)
        for arrival in dict.fromkeys(chain.from_iterable(whole)):
            label = self._folder.label(self._station, arrival.name, arrival.window)
            if arrival.part:
                label = replace(label, recipe=recipes.setdefault(arrival.part, label.recipe))
            if arrival.due <= self._clock():
                yield arrival, label

    def _gather(self, key: str, label: FrameLabel, arrival: Arrival, frame: JudgedFrame) -> None:
        if key in self._open_parts and self._open_parts[key].holds(arrival.name):
            # The camera has gone on to the next part, under the same name.
            self._close(key)
        if key not in self._open_parts:
            doubt = self._used_ids.doubt_about(key, arrival.since)
            self._open_parts[key] = OpenPart(label, self._clock() + self._timing.wait, doubt)
        self._open_parts[key].frames.append(frame)
        self._open_parts[key].arrivals.append(arrival)

    def _close_parts(self) -> None:
        for key, part in list(self._open_parts.items()):
            is_due = self._clock() >= part.waits_until or part.has_every_view
            # A photo that has arrived counts, even if it is still being written.
            if is_due and all(part.holds(each.name) for each in self._arrivals.of_part(key)):
                self._close(key)

    def _close(self, key: str) -> None:
        self._closed_parts.append(part := self._open_parts.pop(key))
        self._used_ids.add(key, self._clock(), part.has_every_view)

    def _conclude(self) -> None:
        if self._closed_parts and not self._once:
            # The next part may have come while this one was judged.
            self.scanner.hear()
            if not self.scanner.hears_events:
                self.scanner.look()
        while self._closed_parts and self._can_log:
            try:
                self._station.conclude(self._job(self._closed_parts[0]), waits_for_disk=True)
            except CannotLog:
                if self._once:
                    raise
                return
            self._closed_parts.popleft()

    def _job(self, part: OpenPart) -> Job:
        def has_successor() -> bool:
            others = (other for other in self._unlogged_parts if other is not part)
            return any(x.turn >= part.turn for x in others) or self._arrivals.has_frame_from(
                part.turn
            )

        return Job(
            part.label.recipe,
            part.label.part,
            part.label.trigger,
            part.frames,
            since=min(arrival.waits_from for arrival in part.arrivals),
            turn=part.turn,
            noticed=min(arrival.noticed for arrival in part.arrivals),
            deliveries=len(part.frames),
            is_backlog=any(arrival.is_backlog for arrival in part.arrivals),
            doubt=part.doubt,
            has_successor=has_successor,
        )

    def _read(self, arrival: Arrival, label: FrameLabel) -> _File | None:
        """None for a file that has changed, or has had its verdict."""
        name, stamp, path = arrival.name, arrival.stamp, self._folder.path_of(arrival.name)
        content, failure = _content_of(path, stamp.bytes)
        if (after := stamp_of(path)) != stamp:
            self.scanner.start_over(arrival, after)
            return None
        file = _File(arrival, label, content, sha256_of(content), failure)
        if self._known.has_photo(name, stamp, file.sha256, arrival.was_written):
            self._note_done(file)
            return None
        return file

    def _note_done(self, file: _File) -> None:
        self._arrivals.remove(file.arrival.name)
        self._known.remember(file.arrival.name, file.arrival.stamp, file.sha256)

    def _detail(self, file: _File) -> Detail | None:
        """None while the file may yet be finished. It runs in the pool, so it changes nothing."""
        arrival, label, content, failure = file.arrival, file.label, file.content, file.failure
        waited, timing, recipe = self._clock() - arrival.seen, self._timing, label.recipe
        is_settled = waited >= timing.full_settle
        is_overdue = is_settled and waited >= timing.patience
        if content is None:
            return Detail.of_failure(f"the photo cannot be read: {failure}") if is_overdue else None
        is_whole = looks_finished(content)
        is_vouched_for = is_settled or arrival.sign != FileEvent.APPEARED or has_trailer(content)
        if not (is_overdue or (is_whole and is_vouched_for)):
            return None
        if recipe.views and label.key is None:
            views = listed(recipe.views)
            reason = f"the name {arrival.name} gives no part, or none of the views {views}"
            return Detail.of_failure(reason, ReasonCode.UNKNOWN_VIEW)
        detail = judge_photo(recipe, label.view, content)
        if detail.inspection.verdict == Verdict.ERROR:
            return detail if is_overdue or isinstance(recipe, UnknownRecipe) else None
        if timing.patience and not is_whole:
            doubted = replace(
                detail.inspection,
                verdict=Verdict.REVIEW,
                reason=_UNFINISHED,
                reason_code=ReasonCode.UNREADABLE,
            )
            return replace(detail, inspection=doubted)
        return detail


def _content_of(path: str, size: int) -> tuple[bytes | None, str]:
    """A file's content, or the reason why there is none."""
    if not os.path.isfile(path) or size > MAX_PHOTO_BYTES:
        return None, "it is not a file of a photo's size"
    try:
        return Path(path).read_bytes(), ""
    except OSError as error:
        return None, str(error.strerror)
