"""Remembers which files in a watched folder have had a verdict, so that none is inspected twice."""

import json
import os
import sqlite3
from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import Stamp, atomic_file, stamp_of
from qcsvm.results.log_lines import photos_of, read_log
from qcsvm.station.logbook import EARLIER, Logbook


@contextmanager
def temporary_database() -> Iterator[sqlite3.Connection]:
    """Open a temporary SQLite database on disk, so that its rows take no memory."""
    database = sqlite3.connect("")
    try:
        yield database
    except sqlite3.Error as error:
        raise QcsvmError(f"Cannot write in the folder for temporary files: {error}.") from error
    finally:
        database.close()


def _identity(stamp: Stamp, sha256: str | None) -> str:
    """Return a key that survives a file's renaming: its hash, modification time and inode."""
    return f"{sha256} {stamp.modified_ns} {stamp.inode}"


class KnownFiles:
    """An index of the files that have had a verdict, rebuilt from the verdict log at each start.

    In doubt a file counts as new, because a second verdict does less harm than none.
    """

    def __init__(self, database: sqlite3.Connection, folder: Path, logbook: Logbook) -> None:
        self._run, self._folder, self._logbook = database.execute, folder, logbook
        self._run("CREATE TABLE latest (name PRIMARY KEY, stamp, sha256, judged_ns) WITHOUT ROWID")
        self._run("CREATE TABLE judged (identity PRIMARY KEY, name, stamp) WITHOUT ROWID")
        self._run("CREATE TABLE files (file PRIMARY KEY) WITHOUT ROWID")
        self.models: set[str] = set()
        if logbook.note(EARLIER).exists():
            with logbook.note(EARLIER).open("rb") as file:
                for name, stamp, sha256 in map(json.loads, file):
                    self.remember(name, Stamp(*stamp), sha256)
        for line in read_log(logbook.path):
            self.models.add(line["model_sha256"])
            for photo in photos_of(line):
                if isinstance(photo["name"], str):
                    stamp = Stamp(*(photo.get(field) for field in Stamp._fields))  # type: ignore[arg-type]
                    self.remember(photo["name"], stamp, photo["image_sha256"])
        # A file that could not be opened is tried again after a restart.
        self._run("UPDATE latest SET stamp = NULL WHERE sha256 IS NULL")

    def remember(self, name: str, stamp: Stamp, sha256: str | None, is_new: bool = True) -> None:
        """Record that a file has had its verdict. Without `is_new`, that was before this stamp."""
        key, text = os.fsencode(name), json.dumps(stamp)
        judged_ns = None if is_new else self._judged_ns(name)
        row = key, text, sha256, str(stamp.modified_ns if judged_ns is None else judged_ns)
        self._run("REPLACE INTO latest VALUES (?, ?, ?, ?)", row)
        self._run("REPLACE INTO files VALUES (?)", (_identity(stamp, None),))
        if sha256:
            self._run("REPLACE INTO judged VALUES (?, ?, ?)", (_identity(stamp, sha256), key, text))

    def _judged_ns(self, name: str) -> int | None:
        """Return the modification time that the file of this name had at its verdict, or None."""
        query = "SELECT judged_ns FROM latest WHERE name = ?"
        found = self._run(query, (os.fsencode(name),)).fetchone()
        return int(found[0]) if found else None

    def is_rewritten(self, name: str, stamp: Stamp, seconds: float) -> bool:
        """Return whether a file was modified over `seconds` after the one that had its verdict."""
        judged_ns = self._judged_ns(name)
        return judged_ns is not None and stamp.modified_ns - judged_ns > 1e9 * seconds

    def forget(self, name: str) -> None:
        """Record that a file is gone, so that the next file of its name counts as a new photo."""
        self._run("DELETE FROM latest WHERE name = ?", (os.fsencode(name),))

    def has_stamp(self, name: str, stamp: Stamp) -> bool:
        """Return whether the file of this name is unchanged, by its metadata, since its verdict."""
        query = "SELECT 1 FROM latest WHERE name = ? AND stamp = ?"
        return bool(self._run(query, (os.fsencode(name), json.dumps(stamp))).fetchone())

    def has_file(self, stamp: Stamp) -> bool:
        """Return whether a file with this inode and modification time has had a verdict."""
        query = "SELECT 1 FROM files WHERE file = ?"
        return bool(self._run(query, (_identity(stamp, None),)).fetchone())

    def has_photo(self, name: str, stamp: Stamp, sha256: str | None, was_written: bool) -> bool:
        """Return whether a file has had its verdict, and was at most touched or moved since."""
        query = "SELECT sha256 FROM latest WHERE name = ?"
        latest = self._run(query, (os.fsencode(name),)).fetchone()
        # Only the latest photo of this name counts: black, good, black are three separate frames.
        if latest and latest[0] == sha256:
            return True
        query = "SELECT name, stamp FROM judged WHERE identity = ?"
        for inode in (stamp.inode, None):
            identity = _identity(stamp._replace(inode=inode), sha256)
            if found := self._run(query, (identity,)).fetchone():
                before, then = os.fsdecode(found[0]), Stamp(*json.loads(found[1]))
                if before == name:
                    return not latest and (then == stamp or not was_written)
                return not was_written and self._has_left(before, then)
        return False

    def _has_left(self, name: str, old_stamp: Stamp) -> bool:
        """Return whether an inspected file is no longer under its old name, and if so forget it."""
        stamp = stamp_of(os.path.join(self._folder, name))
        if (
            stamp
            and stamp.modified_ns == old_stamp.modified_ns
            and old_stamp.inode in (stamp.inode, None)
        ):
            return False
        query = "DELETE FROM latest WHERE name = ? AND stamp = ?"
        self._run(query, (os.fsencode(name), json.dumps(old_stamp)))
        return True

    def save_after_rotation(self, unlogged: Container[str], knows_every_file: bool) -> None:
        """Save the list of inspected files beside the log, which loses them when it is rotated.

        Names in `unlogged` are left out. Files that are gone are left out only if
        `knows_every_file`, because until the whole folder has been read, they may only have been
        moved.
        """
        earlier = self._run("SELECT name, stamp, substr(identity, 1, 64) FROM judged")
        latest = self._run("SELECT name, stamp, sha256 FROM latest WHERE sha256 IS NOT NULL")
        with atomic_file(self._logbook.note(EARLIER)) as file:
            for key, stamp, sha256 in latest if knows_every_file else chain(earlier, latest):
                name = os.fsdecode(key)
                is_gone = knows_every_file and not os.path.lexists(os.path.join(self._folder, name))
                if not (is_gone or name in unlogged):
                    file.write(f"{json.dumps([name, json.loads(stamp), sha256])}\n".encode())
