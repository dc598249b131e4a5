"""Printing for a station, which goes on inspecting when its output is full, closed or unread.

Each stream is written by a thread of its own, so no other thread waits for it or sees its errors.
"""

import errno
import io
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from queue import Full, Queue
from typing import TYPE_CHECKING, TextIO

from qcsvm.cli.inspecting import VerdictPrinter
from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log

if TYPE_CHECKING:
    from qcsvm.results.log_lines import LogLine
    from qcsvm.station.jobs import LoggedVerdict
    from qcsvm.station.station import Station

# No more messages, and no more verdicts, than this wait in memory for a stream.
_MOST_WAITING = 1000
_RETRY_SECONDS = 0.25
# A signal leaves the process one second to clean up, of which each stream may take this much.
_SECONDS_TO_STOP = 0.2
_PASSING_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class _PatientStream(io.TextIOBase):
    """Writes text straight to a stream's file, and waits while the disk is full.

    It bypasses the stream's buffer, whose lock a stuck thread would hold until the process ends.
    Text is dropped where the process was started without the stream.
    """

    def __init__(self, stream: TextIO | None) -> None:
        buffer = stream.buffer if stream else None
        self._file = getattr(buffer, "raw", buffer)
        self.is_disk_full = False

    def write(self, text: str) -> int:
        rest = text.replace("\n", os.linesep).encode("utf-8", "backslashreplace")
        while rest and self._file:
            try:
                written, self.is_disk_full = self._file.write(rest), False
            except OSError as error:
                if error.errno not in _PASSING_ERRORS:
                    raise
                written, self.is_disk_full = 0, True
            rest = rest[written or 0 :]
            if not written:
                time.sleep(_RETRY_SECONDS)
        return len(text)


class _MessageStream(io.TextIOBase):
    """Stands in for standard error. It never waits or fails, and drops what finds no room."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self._waiting = _PatientStream(stream), Queue[str | None](_MOST_WAITING)
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    def write(self, text: str) -> int:
        # click probes a stream with bytes, to learn whether it takes text.
        if not isinstance(text, str):
            raise TypeError("a text stream takes only text")
        with suppress(Full):
            self._waiting.put_nowait(text)
        return len(text)

    def _keep_writing(self) -> None:
        for text in iter(self._waiting.get, None):
            with suppress(OSError, ValueError):
                self._stream.write(text)

    def finish(self) -> None:
        """Give the waiting messages a moment to be written."""
        with suppress(Full):
            self._waiting.put_nowait(None)
        self._writer.join(_SECONDS_TO_STOP)


@contextmanager
def messages_in_background() -> Iterator[None]:
    """Within a `with` block, let nothing that is written to standard error wait or fail."""
    stream = _MessageStream(sys.stderr)
    try:
        with redirect_stderr(stream):
            yield
    finally:
        stream.finish()


class _VerdictFeed(threading.Thread):
    """A thread that prints a station's verdicts in the order of the log.

    When it falls far behind, and after a restart, it reads those that it has missed from the log.
    """

    def __init__(self, station: "Station", output_format: str, has_files: bool) -> None:
        from qcsvm.station.logbook import PRINTED, LogCursor

        super().__init__(daemon=True)
        self._station, self._format, self._has_files = station, output_format, has_files
        self._cursor = LogCursor(station.logbook, PRINTED)
        self._newest: deque[LogLine] = deque(maxlen=_MOST_WAITING)
        self._has_news, self._is_finishing = threading.Event(), False
        station.listeners.append(self._take)

    def _take(self, result: "LoggedVerdict") -> None:
        self._newest.append(result.line)
        self._has_news.set()

    def finish(self) -> None:
        """Let the thread end once it has printed every verdict so far."""
        self._is_finishing = True
        self._has_news.set()

    def _lines(self) -> Iterator["LogLine"]:
        """Yield each line of the log that has not been printed, and wait for further ones."""
        yield from self._cursor.unread()
        while self._newest or not self._is_finishing:
            self._has_news.clear()
            while self._newest:
                line = self._newest.popleft()
                if line["number"] > self._cursor.number + 1:
                    yield from self._cursor.unread()
                if line["number"] > self._cursor.number:
                    yield line
            if not self._is_finishing:
                self._has_news.wait()

    def _printer(self) -> VerdictPrinter:
        """Return a printer with the columns that suit the station's models, after its header."""
        recipes, is_json = self._station.recipes, self._format == "jsonl"
        has_views = [
            bool(recipe.views) or not self._has_files for recipe in recipes.loaded.values()
        ]
        more = ["part"] if any(has_views) and not all(has_views) else []
        more += ["recipe"] if recipes.is_folder or is_json else []
        more += ["trigger", "late"] if is_json else []
        # A camera's frame has no path, and its part may have no ID.
        more += [] if self._has_files else ["time"]
        return VerdictPrinter(self._format, "part" if all(has_views) else "path", more=more)

    def run(self) -> None:
        try:
            printer = self._printer()
            for line in self._lines():
                printer.print(line)
                self._cursor.move_to(line["number"])
        except (OSError, ValueError, QcsvmError) as error:
            log.warning("Verdicts are no longer printed (%s). They are still logged.", error)


@contextmanager
def printing_verdicts(station: "Station", output_format: str, has_files: bool) -> Iterator[None]:
    """Print a station's verdicts during a `with` block, after any that were left unprinted.

    With `has_files`, a verdict on a single photo is named by its path, and otherwise by its part.
    """
    stream, feed = _PatientStream(sys.stdout), _VerdictFeed(station, output_format, has_files)
    with redirect_stdout(stream):
        feed.start()
        try:
            yield
            # All parts are inspected by now, so a slow reader may take its time.
            feed.finish()
            while feed.is_alive() and not stream.is_disk_full:
                feed.join(_RETRY_SECONDS)
        finally:
            feed.finish()
            feed.join(_SECONDS_TO_STOP)
