"""Finding the photos that arrive in a folder, by file events and by looks at the whole of it.

The looks find what events miss: all that is written to a network share from elsewhere.
"""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from qcsvm.core.files import Stamp, stamp_of
from qcsvm.core.progress import log
from qcsvm.data.layouts.folders import is_listed_photo, photos_below
from qcsvm.station.folder.arrivals import Arrival, Arrivals
from qcsvm.station.folder.events import FileEvent, FileEvents
from qcsvm.station.folder.known_files import KnownFiles
from qcsvm.station.folder.parts import WatchedFolder
from qcsvm.station.station import Station

_USUAL_SETTLE_SECONDS = 0.5
# How long a file is left alone after each sign, unless the user has set the time.
_DELAYS = {FileEvent.CLOSED: 0.0, FileEvent.RENAMED: 0.0, FileEvent.APPEARED: 0.025}
# A look at a large folder is made in pieces, so that a new photo does not wait for it.
_SECONDS_A_PIECE = 0.01


@dataclass(frozen=True)
class WatchTiming:
    """The waits of `watch`, in seconds."""

    interval: float = 0.25
    # None: no wait for a file that is known to be finished, and the usual one for others.
    settle: float | None = None
    patience: float = 30.0
    wait: float = 10.0

    @property
    def full_settle(self) -> float:
        return _USUAL_SETTLE_SECONDS if self.settle is None else self.settle

    def delay_after(self, sign: FileEvent) -> float:
        return _DELAYS.get(sign, self.full_settle) if self.settle is None else self.settle


class Scanner:
    """Puts each new or changed file among the arrivals."""

    def __init__(
        self,
        station: Station,
        folder: WatchedFolder,
        timing: WatchTiming,
        known: KnownFiles,
        arrivals: Arrivals,
        events: FileEvents | None,
    ) -> None:
        self._station, self._clock = station, station.clock
        self._folder, self._timing = folder, timing
        self._known, self._arrivals, self._events = known, arrivals, events
        self._look: Iterator[None] | None = None
        self._mount: tuple[int, int] | None = None
        self.hears_events = False
        self.next_look = self._clock()
        self.looks = 0
        # Every file that was there by then has been noticed.
        self.listed_until = -math.inf
        self.unlisted: set[str] = set()

    def hear(self) -> None:
        for name, sign, heard in self._events.take() if self._events else ():
            if not is_listed_photo(name, self._folder.include):
                continue
            self.hears_events = True
            if sign == FileEvent.GONE:
                self._known.forget(name)
            self._notice(name, sign, heard)

    def look(self) -> None:
        """Go on with the look at the folder, or begin one if it is time."""
        if (started := self._clock()) < self.next_look:
            return
        self._look = self._look or self._whole_look()
        piece_ends = time.monotonic() + _SECONDS_A_PIECE
        for _ in self._look:
            if time.monotonic() > piece_ends:
                break
        else:
            self._look = None
        # A share that is lost may hang the listing, and report no error.
        self._station.note_absence(started)

    def _whole_look(self) -> Iterator[None]:
        if self._events:
            self._events.listen()
        errors: list[OSError] = []
        started, folder = self._clock(), self._folder
        # An empty mount point lists well, so a share that is back shows only as another folder.
        mount_before, self._mount = self._mount, _mount_of(folder)
        for name, _ in photos_below(folder.path, folder.include, False, errors.append):
            self._notice(name, FileEvent.LISTED, started, is_backlog=self._mount != mount_before)
            yield
        self._arrivals.make_due_together(started)
        for error in errors:
            if error.filename not in self.unlisted:
                log.warning("Cannot list %s: %s. Trying again.", error.filename, error.strerror)
        self.unlisted = {error.filename for error in errors}
        # Where events work or photos wait, looks at a large folder must not take all the time.
        is_spare = self.hears_events or self._arrivals.first_due() is not None
        now = self._clock()
        rest = min(2 * (now - started), 10) if is_spare else 0
        self.next_look, self.listed_until = now + max(self._timing.interval, rest), started
        self.looks += 1

    def start_over(self, arrival: Arrival, stamp: Stamp | None) -> None:
        """A waiting file has changed, or is gone, and no event has said so yet."""
        if stamp is None:
            self._arrivals.remove(arrival.name)
        else:
            self._wait(arrival, stamp, self._timing.full_settle)

    def _notice(self, name: str, sign: FileEvent, since: float, is_backlog: bool = False) -> None:
        if (stamp := stamp_of(self._folder.path_of(name))) is None:
            self._arrivals.remove(name)
            return
        is_known = self._known.has_stamp(name, stamp)
        # Any other sign has the file read, for a clock may be too coarse to show a change.
        if is_known and sign in (FileEvent.LISTED, FileEvent.TOUCHED, FileEvent.GONE):
            return
        before = self._arrivals.named(name)
        if before and sign in (FileEvent.LISTED, FileEvent.GONE):
            if before.stamp != stamp:
                self.start_over(before, stamp)
            return
        was_written = sign in (FileEvent.WRITING, FileEvent.CLOSED) or bool(
            before and before.was_written
        )
        if before and before.is_new_frame:
            # It keeps its turn, so a file that is written slowly cannot pass for the newest.
            # A copy that keeps a file's times may set them after it has closed the file.
            sign = before.sign if sign == FileEvent.TOUCHED else sign
            arrival = before._replace(sign=sign, was_written=was_written)
        else:
            lost = tuple(os.path.join(folder, "") for folder in self.unlisted)
            is_backlog |= self._folder.path_of(name).startswith(lost)
            is_moved = not was_written and self._known.has_file(stamp)
            is_new = not (is_known or is_moved or sign == FileEvent.TOUCHED)
            window = self._station.triggers.delivery_begins() if is_new and not is_backlog else None
            # The time by which a look was overdue counts against the deadline.
            waits_from = self.next_look if sign == FileEvent.LISTED else since
            arrival = Arrival(
                name=name,
                stamp=stamp,
                sign=sign,
                part=self._folder.label(self._station, name, window).key,
                window=window,
                is_backlog=is_backlog,
                is_new_frame=is_new,
                was_written=was_written,
                since=since,
                waits_from=waits_from,
                noticed=self._clock() if sign == FileEvent.LISTED else since,
            )
        self._wait(arrival, stamp, self._timing.delay_after(sign))

    def _wait(self, arrival: Arrival, stamp: Stamp, seconds: float) -> None:
        now = self._clock()
        self._arrivals.put(arrival._replace(stamp=stamp, seen=now, due=now + seconds))


def _mount_of(folder: WatchedFolder) -> tuple[int, int] | None:
    try:
        status = folder.path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
