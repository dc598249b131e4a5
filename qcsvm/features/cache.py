"""Costly features on disk, keyed by the content of what they were computed from."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from qcsvm.base.arrays import Array
from qcsvm.base.errors import QcsvmError
from qcsvm.base.files import atomic_file
from qcsvm.base.packing import Package, pack
from qcsvm.base.progress import log
from qcsvm.base.records import Stored, StoredVector, fingerprint
from qcsvm.version import __version__

FOLDER_VARIABLE = "QCSVM_CACHE"
_MOST_BYTES = 5_000_000_000


class _Features(Stored):
    kind = "cached_features"
    values: StoredVector


class FeatureCache:
    """The cached results of one computation. A missing or damaged entry is computed again."""

    def __init__(self, *identity: object) -> None:
        base = Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("qcsvm"))
        self._root = base / "qcsvm-features"
        self._folder = self._root / fingerprint(__version__, *identity)[:32]
        self._is_writable = True
        with contextlib.suppress(OSError):
            os.utime(self._folder)

    def record(self, key: str, compute: Callable[[], Stored]) -> Stored:
        path = self._folder / key[:32]
        with contextlib.suppress(Exception), path.open("rb") as file:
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

    def evict_others(self) -> None:
        """Delete the caches that were unused for longest, down to the cache's limit."""
        total = 0
        with contextlib.suppress(OSError):
            for cache in sorted(self._root.iterdir(), key=os.path.getmtime, reverse=True):
                total += sum(file.stat().st_size for file in os.scandir(cache))
                if total > _MOST_BYTES and cache != self._folder:
                    shutil.rmtree(cache)
