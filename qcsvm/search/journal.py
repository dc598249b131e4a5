"""Finished fits on disk, so that a run goes on from where it stopped."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qcsvm.base.errors import QcsvmError
from qcsvm.base.progress import log
from qcsvm.search.runner import Outcome

_TABLE = """CREATE TABLE IF NOT EXISTS fits (key TEXT PRIMARY KEY,
    outputs BLOB, width INT, nonzeros INT, size INT, gap REAL, seconds REAL)"""


class Journal:
    """Holds certified fits only, each under a hash of everything that it depends on."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with self._reporting():
            if not self._opens_whole():
                log.warning("The journal %s is damaged, so its work is done again.", path)
                self.close()
                assert path is not None
                path.unlink()
                self._opens_whole()

    def _opens_whole(self) -> bool:
        self._database = sqlite3.connect(self._path or ":memory:")
        try:
            self._database.execute(_TABLE)
            return self._database.execute("PRAGMA quick_check").fetchone() == ("ok",)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return False

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise QcsvmError(
                f"Cannot write the journal {self._path}: {error}.\nOnce there is room on the "
                "disk, the same command goes on from where it stopped."
            ) from error

    def find(self, key: str) -> Outcome | None:
        with self._reporting():
            row = self._database.execute("SELECT * FROM fits WHERE key = ?", [key]).fetchone()
        if row is None:
            return None
        _, outputs, width, nonzeros, size, gap, seconds = row
        return Outcome(
            np.frombuffer(outputs).reshape(-1, width), nonzeros, size, gap, True, seconds
        )

    def add(self, entries: Iterable[tuple[str, Outcome]]) -> None:
        """All of them or none."""
        rows = [
            (
                key,
                fit.outputs.astype(np.float64).tobytes(),
                fit.outputs.shape[1],
                int(fit.nonzeros),
                int(fit.size),
                fit.gap,
                fit.seconds_a_row,
            )
            for key, fit in entries
        ]
        with self._reporting(), self._database:
            self._database.executemany("REPLACE INTO fits VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()
