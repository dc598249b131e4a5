"""The append-only log of `watch` and `serve`. A verdict that is not in it was never given."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from filelock import FileLock, Timeout

from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import write_atomically
from qcsvm.core.progress import log
from qcsvm.results.log_lines import (
    LONGEST_LINE,
    Link,
    LogLine,
    bare,
    chained,
    is_torn,
    not_a_log,
    parsed,
    read_log,
    texts_and_lines,
)

# The hidden files beside a log. They belong to its chain, and go when a new chain begins.
ROTATED, EARLIER, PRINTED, PUBLISHED = _NOTES = "rotated", "earlier", "printed", "published"


class Logbook:
    """One thread at a time may use it, but any may call `sync`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rotations = 0
        is_new = not path.exists()
        self.last = self._open()
        if not is_new and not self._size and self.note(ROTATED).exists():
            with suppress(ValueError, TypeError):
                self.last = Link(*json.loads(self.note(ROTATED).read_bytes()))
        if not self.last.number:
            for name in _NOTES:
                self.note(name).unlink(missing_ok=True)

    def note(self, name: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{name}")

    def _open(self) -> Link:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(self.path.open("a+b", buffering=0))
            # Before anything is cut off, it must be clear that this is a log.
            next(read_log(self.path), None)
            file.seek(max(0, os.fstat(file.fileno()).st_size - 2 * LONGEST_LINE))
            *texts, unended = file.readall().split(b"\n")
            if is_torn(unended):
                file.truncate(file.tell() - len(unended))
            elif not bare(unended) or parsed(bare(unended)):
                file.write(b"\n")
                texts.append(unended)
            else:
                raise not_a_log(self.path, "at its end")
            last = self._end_of_chain(next(filter(None, map(bare, reversed(texts))), b""))
            on_failure.pop_all()
        self._file, self._size, self._is_synced = file, os.fstat(file.fileno()).st_size, True
        return last

    def _end_of_chain(self, last_text: bytes) -> Link:
        last = Link()
        if (line := parsed(last_text)) and "hash" in line:
            return last.past(last_text, line)
        for text, line in texts_and_lines(self.path):
            last = last.past(text, line)
        return last

    def last_lines(self, count: int) -> list[LogLine]:
        """Up to that many, from the file's last two megabytes."""
        self._file.seek(max(0, self._size - 2 * LONGEST_LINE))
        texts = self._file.readall().splitlines()[-count:]
        return [line for text in texts if (line := parsed(bare(text))) and "number" in line]

    def require_room(self) -> None:
        """Raise an OSError unless the disk can take the longest line."""
        with tempfile.TemporaryFile(dir=self.path.parent) as trial:
            trial.write(bytes(LONGEST_LINE))

    def follow_rotation(self) -> None:
        """If the file was moved, deleted or emptied, go on with the chain under the log's name."""
        own = os.fstat(self._file.fileno())
        with suppress(FileNotFoundError):
            if os.path.samestat(own, self.path.stat()) and own.st_size == self._size:
                return
        self.sync()
        before = self._file
        self._open()
        before.close()
        if not self._size:
            write_atomically(self.note(ROTATED), json.dumps(astuple(self.last)).encode())
        self.rotations += 1
        log.warning(
            "%s was moved, deleted or changed. The log goes on under that name, with verdict %d.",
            self.path,
            self.last.number + 1,
        )

    def append(self, entries: Sequence[LogLine]) -> list[LogLine]:
        """The lines as logged. They now outlast a kill, and after `sync` a power cut."""
        try:
            self.follow_rotation()
            last, lines = self.last, list[LogLine]()
            for entry in entries:
                if last.number and not self._size and not lines:
                    # This tells a rotated log from one whose first lines were removed.
                    entry = entry | {"continues": True}
                lines.append(line := chained(entry, last))
                last = Link(line["number"], line["hash"])
            self._write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
        except OSError as error:
            raise QcsvmError(f"Cannot write the log {self.path}: {error.strerror}.") from error
        self.last = last
        if lines and "continues" in lines[0]:
            self.note(ROTATED).unlink(missing_ok=True)
        return lines

    def _write(self, content: bytes) -> None:
        written = 0
        try:
            while written < len(content):
                written += self._file.write(content[written:])
        except OSError:
            # A full disk must not leave half a line for the next one to be glued to.
            with suppress(OSError):
                self._file.truncate(self._size)
            raise
        self._size, self._is_synced = self._size + written, False

    def sync(self) -> None:
        if not self._is_synced:
            self._is_synced = True
            # ValueError: another thread followed a rotation, and closed the file.
            with suppress(ValueError):
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()


class LogCursor:
    """The number of the last line that has reached some reader of the log, kept over restarts."""

    def __init__(self, logbook: Logbook, name: str) -> None:
        self._logbook = logbook
        logbook.note(name).touch()
        self._file = logbook.note(name).open("r+b", buffering=0)
        noted, last = self._file.read(20), logbook.last.number
        self.move_to(min(int(noted), last) if noted.isdigit() else last)

    def move_to(self, number: int) -> None:
        # In place and of one length, so that a kill finds either the old number or the new.
        self._file.seek(0)
        self._file.write(b"%020d" % number)
        self.number = number

    def unread(self) -> Iterator[LogLine]:
        first, last, found = self.number + 1, self._logbook.last.number, 0
        for line in read_log(self._logbook.path) if first <= last else ():
            if line.get("number", 0) >= first:
                found += 1
                yield line
        if found <= last - first:
            log.warning(
                "The verdicts from %d to %d may not have been passed on, and are now in a "
                "rotated log.",
                first,
                last - found,
            )

    def close(self) -> None:
        self._file.close()


@contextmanager
def open_logbook(path: Path) -> Iterator[Logbook]:
    if path.suffix == ".gz":
        raise ConfigError(f"A log is written as plain text. Choose a name other than {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0))
        except Timeout:
            raise QcsvmError(
                f"Another watch or serve is writing to {path}. Stop it, or choose another --log."
            ) from None
        yield stack.enter_context(closing(Logbook(path)))
