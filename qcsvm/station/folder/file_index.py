"""The SQLite file beside the log in which `watch` keeps its knowledge of files between starts."""

import json
import sqlite3
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from qcsvm.core.errors import QcsvmError


class FileIndex:
    """Maps text keys to JSON values, each of which describes one named file.

    Changes stay in memory until they are saved, so a full disk loses none. The log holds the same
    facts, so a failure to save only makes the next start slower.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._database = path, sqlite3.connect(":memory:")
        # Each value is a file's name and what is known of it. None marks a deleted key.
        self._changes: dict[str, tuple[str, Any]] = {}
        try:
            self._open()
        except sqlite3.Error:
            self.start_afresh()

    def _open(self) -> None:
        self._database = sqlite3.connect(self._path)
        # Only one station uses a log, and holding the lock makes each look-up several times faster.
        self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS facts (key PRIMARY KEY, name, value) WITHOUT ROWID"
        )

    def start_afresh(self) -> None:
        """Empty the index. If no new file can be made, it uses a temporary one instead."""
        self._discard()
        self._changes.clear()
        try:
            self._open()
        except sqlite3.Error:
            self.close()
            self._database = sqlite3.connect("")
            self._database.execute("CREATE TABLE facts (key PRIMARY KEY, name, value)")

    def _discard(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()

    def get(self, key: str) -> Any:
        """Return the value of a key, or None if it has none."""
        if key in self._changes:
            return self._changes[key][1]
        try:
            query = "SELECT value FROM facts WHERE key = ?"
            found = self._database.execute(query, (json.dumps(key),)).fetchone()
            return found and json.loads(found[0])
        except (sqlite3.Error, ValueError) as error:
            self._discard()
            raise QcsvmError(
                f"{self._path} cannot be read ({error}). Start again, to rebuild it from the log."
            ) from error

    def put(self, key: str, name: str, value: Any) -> None:
        """Set the value of a key, which describes the file of this name. None deletes the key."""
        self._changes[key] = name, value

    def save(self, withheld: Container[str] = ()) -> None:
        """Write all changes at once, but leave the files in `withheld` unknown on the disk."""
        changed, deleted = [], []
        # Names are stored as JSON, because SQLite refuses those that are not valid Unicode.
        for key, (name, value) in self._changes.items():
            if value is None or name in withheld:
                deleted.append((json.dumps(key),))
            else:
                changed.append((json.dumps(key), json.dumps(name), json.dumps(value)))
        with suppress(sqlite3.Error):
            with self._database:
                self._database.executemany("REPLACE INTO facts VALUES (?, ?, ?)", changed)
                self._database.executemany("DELETE FROM facts WHERE key = ?", deleted)
            self._changes = {
                key: fact for key, fact in self._changes.items() if fact[0] in withheld
            }

    def drop_files(self, is_gone: Callable[[str], bool]) -> None:
        """Delete what is saved about each file for whose name `is_gone` is true."""
        self._database.create_function("is_gone", 1, lambda name: is_gone(json.loads(name)))
        with suppress(sqlite3.Error), self._database:
            self._database.execute("DELETE FROM facts WHERE is_gone(name)")

    def close(self) -> None:
        self._database.close()
