"""The append-only log of `watch`. It is the only record of what is done."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from qcsvm.base.errors import ConfigError, QcsvmError

LogLine = dict[str, Any]
_LINE_START = b'{"time": '
_LONGEST_LINE = 100_000


class Logbook:
    """Lookups go through a temporary index on disk, so that memory stays flat."""

    def __init__(self, file: BinaryIO, index: sqlite3.Connection, path: Path) -> None:
        self._file, self._index, self._path = file, index, path
        index.execute("CREATE TABLE done (name, sha256, PRIMARY KEY (name, sha256)) WITHOUT ROWID")
        index.execute("CREATE TABLE stamps (name PRIMARY KEY, stamp) WITHOUT ROWID")
        self.models: set[str] = set()
        self._replay()

    def _replay(self) -> None:
        whole = 0
        self._file.seek(0)
        for line in iter(lambda: self._file.readline(_LONGEST_LINE), b""):
            is_torn = not line.endswith(b"\n") and len(line) < _LONGEST_LINE
            if is_torn and _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)]):
                # A kill cut the last line short, so its photo has no verdict yet.
                self._file.truncate(whole)
                return
            try:
                if line.strip():
                    self._remember(json.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError):
                raise ConfigError(
                    f"{self._path} is not a log of qcsvm watch, or is damaged near byte "
                    f"{whole:,}. Choose another --log."
                ) from None
            whole += len(line)

    def _remember(self, entry: LogLine) -> None:
        self.models.add(entry["model_sha256"])
        key = os.fsencode(entry["name"]), entry["image_sha256"] or ""
        self._index.execute("INSERT OR IGNORE INTO done VALUES (?, ?)", key)
        # A file that could not be opened is tried again after a restart.
        if entry["image_sha256"]:
            self.restamp(entry["name"], (entry["bytes"], entry["modified_ns"]))

    def restamp(self, name: str, stamp: tuple[int, int]) -> None:
        self._index.execute("REPLACE INTO stamps VALUES (?, ?)", (os.fsencode(name), repr(stamp)))

    def has_stamp(self, name: str, stamp: tuple[int, int]) -> bool:
        query = "SELECT 1 FROM stamps WHERE name = ? AND stamp = ?"
        return bool(self._index.execute(query, (os.fsencode(name), repr(stamp))).fetchone())

    def has_content(self, name: str, sha256: str | None) -> bool:
        query = "SELECT 1 FROM done WHERE name = ? AND sha256 = ?"
        return bool(self._index.execute(query, (os.fsencode(name), sha256 or "")).fetchone())

    def append(self, entries: Sequence[LogLine]) -> None:
        self._file.write("".join(f"{json.dumps(entry)}\n" for entry in entries).encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        for entry in entries:
            self._remember(entry)


@contextmanager
def open_logbook(path: Path) -> Iterator[Logbook]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0))
        except Timeout:
            raise QcsvmError(f"Another watch is writing to {path}. Stop it first.") from None
        file = stack.enter_context(path.open("a+b"))
        try:
            yield Logbook(file, stack.enter_context(closing(sqlite3.connect(""))), path)
        except sqlite3.Error as error:
            raise QcsvmError(f"Cannot write in the folder for temporary files: {error}.") from error
