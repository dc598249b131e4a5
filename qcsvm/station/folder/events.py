"""What the system says about the files in a folder, as soon as it happens."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from pathlib import Path
from queue import SimpleQueue

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from qcsvm.core.progress import log


class FileEvent(IntEnum):
    LISTED = auto()  # found by a look at the folder
    TOUCHED = auto()  # its times or rights were set
    APPEARED = auto()  # whether its writer is done is not known
    WRITING = auto()  # its writer still has it open
    CLOSED = auto()  # by its writer
    RENAMED = auto()  # to this name
    GONE = auto()


_SIGNS: dict[type[events.FileSystemEvent], FileEvent] = {
    events.FileAttribEvent: FileEvent.TOUCHED,
    events.FileCreatedEvent: FileEvent.APPEARED,
    # Only Linux goes on to say when the file is closed.
    events.FileModifiedEvent: FileEvent.WRITING if sys.platform == "linux" else FileEvent.APPEARED,
    events.FileClosedEvent: FileEvent.CLOSED,
    events.FileMovedEvent: FileEvent.GONE,
    events.FileDeletedEvent: FileEvent.GONE,
}


def _observer() -> BaseObserver:
    if sys.platform != "linux":
        return Observer()
    from watchdog.observers.inotify import InotifyObserver
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    # When a photo is moved out of the folder, watchdog would hold back all events for half a
    # second, in case the other half of the move is still to come.
    InotifyMoveEventGrouper.delay = 0
    return InotifyObserver(generate_full_events=True)


class FileEvents(events.FileSystemEventHandler):
    """Events only hasten a verdict. A network share sends none, and any system may drop some."""

    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self._folder, self._clock = os.path.join(folder.resolve(), ""), clock
        self._heard: SimpleQueue[tuple[str, FileEvent, float]] = SimpleQueue()
        self._has_news = threading.Event()
        self._observer: BaseObserver | None = None
        self._watched: tuple[int, int] | None = None

    def listen(self) -> None:
        """Begin, or begin again if the folder was replaced or mounted anew."""
        try:
            status = os.stat(self._folder)
        except OSError:
            self._watched = None
            return
        has_died = self._observer and not all(x.is_alive() for x in self._observer.emitters)
        if self._watched == (status.st_dev, status.st_ino) and not has_died:
            return
        self.close()
        self._watched = status.st_dev, status.st_ino
        try:
            observer = _observer()
            observer.schedule(self, self._folder, recursive=True, event_filter=list(_SIGNS))
            observer.start()
        except OSError as error:
            log.warning("No file events (%s), so verdicts wait for --interval and --settle.", error)
        else:
            self._observer = observer

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path, sign in (
            (event.src_path, _SIGNS.get(type(event))),
            (event.dest_path, FileEvent.RENAMED),
        ):
            if sign and (name := os.fsdecode(path)).startswith(self._folder):
                relative = name.removeprefix(self._folder).replace(os.sep, "/")
                self._heard.put((relative, sign, self._clock()))
        self._has_news.set()

    def take(self) -> Iterator[tuple[str, FileEvent, float]]:
        """The names, relative to the folder, of what was heard up to now, and when."""
        self._has_news.clear()
        return (self._heard.get() for _ in range(self._heard.qsize()))

    def wait(self, seconds: float) -> None:
        self._has_news.wait(seconds)

    def close(self) -> None:
        if self._observer:
            self._observer.stop()
            self._observer.join()
        self._observer = None
