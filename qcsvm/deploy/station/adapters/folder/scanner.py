"""Finding the photos that arrive in a folder, by file events and by looks at the whole of it.

The looks find what events miss: all that is written to a network share from elsewhere.
"""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from qcsvm.core.progress import log
from qcsvm.data.layouts.folders import is_listed_photo, photos_below
from qcsvm.deploy.station.adapters.folder.arrivals import Arrival, Arrivals
from qcsvm.deploy.station.adapters.folder.events import FileEvent, FileEvents
from qcsvm.deploy.station.adapters.folder.known_files import KnownFiles, Stamp, stamp_of

_USUAL_SETTLE_SECONDS = 0.5
# How long a file is left alone after each sign, unless the user has set the time.
_DELAYS = {FileEvent.CLOSED: 0.0, FileEvent.RENAMED: 0.0, FileEvent.APPEARED: 0.025}
# A look at a large folder is made in pieces, so that a new photo does not wait for it.
_SECONDS_A_PIECE = 0.01


@dataclass(frozen=True)
class Timing:
    """In seconds."""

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


@dataclass(frozen=True)
class WatchedFolder:
    """A watched folder, and the photos in it that count."""

    path: Path
    include: str | None = None

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, *name.split("/"))


class Scanner:
    """Puts each new or changed file among the arrivals."""

    def __init__(
        self,
        folder: WatchedFolder,
        timing: Timing,
        known: KnownFiles,
        arrivals: Arrivals,
        part_of: Callable[[str], str | None],
        events: FileEvents | None,
    ) -> None:
        self._folder, self._timing, self._known, self._arrivals = folder, timing, known, arrivals
        self._part_of, self._events = part_of, events
        self._look: Iterator[None] | None = None
        self._hears_events = False
        self.next_look = 0.0
        self.looks = 0
        self.unlisted: set[str] = set()

    def hear(self) -> None:
        for name, sign in self._events.take() if self._events else ():
            if not is_listed_photo(name, self._folder.include):
                continue
            self._hears_events = True
            if sign == FileEvent.GONE:
                self._known.forget(name)
            self._notice(name, sign)

    def look(self) -> None:
        """Go on with the look at the folder, or begin one if it is time."""
        if (started := time.monotonic()) < self.next_look:
            return
        self._look = self._look or self._whole_look()
        for _ in self._look:
            if time.monotonic() - started > _SECONDS_A_PIECE:
                return
        self._look = None

    def _whole_look(self) -> Iterator[None]:
        if self._events:
            self._events.listen()
        errors: list[OSError] = []
        started = time.monotonic()
        for name, _ in photos_below(self._folder.path, self._folder.include, False, errors.append):
            self._notice(name, FileEvent.LISTED, started)
            yield
        self._arrivals.make_due_together(started)
        for error in errors:
            if error.filename not in self.unlisted:
                log.warning("Cannot list %s: %s. Trying again.", error.filename, error.strerror)
        self.unlisted = {error.filename for error in errors}
        # Where events work or photos wait, looks at a large folder must not take all the time.
        is_spare = self._hears_events or self._arrivals.first_due() is not None
        now = time.monotonic()
        self.next_look = now + max(self._timing.interval, min(is_spare * (now - started) * 2, 10))
        self.looks += 1

    def start_over(self, arrival: Arrival, stamp: Stamp | None) -> None:
        """A waiting file has changed, or is gone, and no event has said so yet."""
        if stamp is None:
            self._arrivals.remove(arrival.name)
            return
        due = (now := time.monotonic()) + self._timing.full_settle
        self._arrivals.put(
            arrival._replace(stamp=stamp, is_old=False, since=now, seen=now, due=due)
        )

    def _notice(self, name: str, sign: FileEvent, look: float | None = None) -> None:
        """`look` is when the look began that found the file; its finds go by their own times."""
        if (stamp := stamp_of(self._folder.path_of(name))) is None:
            self._arrivals.remove(name)
            return
        # Any other sign has the file read, for a clock may be too coarse to show a change.
        if sign in (FileEvent.LISTED, FileEvent.TOUCHED, FileEvent.GONE) and self._known.has_stamp(
            name, stamp
        ):
            return
        before, now = self._arrivals.named(name), time.monotonic()
        if before and sign in (FileEvent.LISTED, FileEvent.GONE):
            if before.stamp != stamp:
                self.start_over(before, stamp)
            return
        # A copy that keeps a file's times may set them after it has closed the file.
        sign = before.sign if before and sign == FileEvent.TOUCHED else sign
        was_written = sign in (FileEvent.WRITING, FileEvent.CLOSED) or bool(
            before and before.was_written
        )
        is_old = look is not None and not self.looks
        due = now + self._timing.delay_after(sign)
        part = self._part_of(name)
        self._arrivals.put(
            Arrival(name, stamp, sign, part, is_old, was_written, look or now, now, due)
        )
