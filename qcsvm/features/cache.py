"""Costly features on disk, keyed by the content of what they were computed from."""

import contextlib
import os
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from qcsvm.core.arrays import Array
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import atomic_file
from qcsvm.core.packing import Package, pack
from qcsvm.core.progress import log
from qcsvm.core.records import Stored, StoredVector, fingerprint
from qcsvm.version import __version__

FOLDER_VARIABLE, LIMIT_VARIABLE = "QCSVM_CACHE", "QCSVM_CACHE_GB"
_USUAL_GIGABYTES = 5


class _Features(Stored):
    kind = "cached_features"
    values: StoredVector


def cache_root() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("qcsvm")) / "qcsvm-features"


def cache_limit() -> float:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or _USUAL_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return 1e9 * float(text)
    raise ConfigError(f"{LIMIT_VARIABLE} is {text!r}, but should be a number such as 20 or 0.5.")


def trim(root: Path, limit: float, in_use: Container[Path] = ()) -> None:
    """Delete the entries that were unused for longest, down to the limit."""
    entries = []
    for path in root.glob("*/*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((path in in_use, status.st_mtime, status.st_size, path))
    for is_in_use, _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0 and not is_in_use:
            with contextlib.suppress(OSError):
                path.unlink()


def mark_as_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


class FeatureCache:
    """The cached results of one computation. A missing or damaged entry is computed again."""

    def __init__(self, *identity: object) -> None:
        self._folder = cache_root() / fingerprint(__version__, *identity)[:32]
        self._is_writable = True

    def record(self, key: str, compute: Callable[[], Stored]) -> Stored:
        path = self._folder / key[:32]
        with contextlib.suppress(Exception), path.open("rb") as file:
            mark_as_used(path)
            return Package(file).record()
        record = compute()
        if self._is_writable:
            try:
                with atomic_file(path, durable=False) as out:
                    out.write(pack(record, {}))
            except (OSError, QcsvmError) as error:
                self._is_writable = False
                log.warning("Features are not cached: %s Set %s.", error, FOLDER_VARIABLE)
        return record

    def features(self, picture: Array, compute: Callable[[Array], Array]) -> Array:
        record = self.record(fingerprint(picture), lambda: _Features(values=compute(picture)))
        assert isinstance(record, _Features)
        return np.asarray(record.values)
