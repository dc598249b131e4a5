"""Finished fits on disk, so that a run goes on from where it stopped."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log
from qcsvm.model.defect_map import DefectMap
from qcsvm.training.search.runner import Outcome

_TABLE = """CREATE TABLE IF NOT EXISTS fits (key TEXT PRIMARY KEY,
    outputs BLOB, width INT, nonzeros INT, size INT, gap REAL, seconds REAL)"""
_MAPS = "CREATE TABLE IF NOT EXISTS maps (key TEXT PRIMARY KEY, shapes BLOB, scores BLOB)"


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
            self._database.execute(_MAPS)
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
            maps = self._database.execute("SELECT * FROM maps WHERE key = ?", [key]).fetchone()
        if row is None:
            return None
        _, outputs, width, nonzeros, size, gap, seconds = row
        scores = np.frombuffer(outputs).reshape(-1, width)
        return Outcome(scores, nonzeros, size, gap, True, seconds, _maps(*maps[1:]) if maps else ())

    def add(self, entries: Sequence[tuple[str, Outcome]]) -> None:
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
        maps = [(key, *_blobs(fit.maps)) for key, fit in entries if fit.maps]
        with self._reporting(), self._database:
            self._database.executemany("REPLACE INTO maps VALUES (?, ?, ?)", maps)
            self._database.executemany("REPLACE INTO fits VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()


def _blobs(maps: Sequence[DefectMap]) -> tuple[bytes, bytes]:
    shapes = np.array([each.scores.shape for each in maps], np.int64)
    return shapes.tobytes(), b"".join(each.scores.astype(np.float32).tobytes() for each in maps)


def _maps(shapes: bytes, scores: bytes) -> tuple[DefectMap, ...]:
    sides = np.frombuffer(shapes, np.int64).reshape(-1, 2)
    grids = np.split(np.frombuffer(scores, np.float32), sides.prod(axis=1).cumsum()[:-1])
    return tuple(DefectMap(grid.reshape(each)) for grid, each in zip(grids, sides, strict=True))
