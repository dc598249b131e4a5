"""The cache: costly results on disk, keyed by the content of what they were computed from."""

import contextlib
import json
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from platformdirs import user_cache_path
from xxhash import xxh3_64_digest

from qcsvm.core.arrays import Array
from qcsvm.core.environment import processor, source_hash, versions
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import atomic_file
from qcsvm.core.packing import decoded, encoded
from qcsvm.core.progress import log
from qcsvm.core.records import Stored, fingerprint

FOLDER_VARIABLE, LIMIT_VARIABLE = "QCSVM_CACHE", "QCSVM_CACHE_GB"
_DEFAULT_GIGABYTES = 5
_ALIGNMENT_BYTES = 16
# These packages import no others, so a change to a learner or a page keeps the shared cache valid.
_PACKAGES_FOR_PHOTOS = "core", "data", "vision"

Value = TypeVar("Value")


class _Root:
    """The folder that holds the caches. It is trimmed to its size limit when none is in use."""

    def __init__(self, path: Path, limit: float) -> None:
        self.path, self._lock = path, threading.Lock()
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self.has_grown = threading.Event()
        weakref.finalize(self, _trim, path, limit, self.has_grown)

    def switch_to_temporary_folder(self, error: QcsvmError) -> None:
        """Use a temporary folder from now on, because the cache's own folder cannot be written."""
        with self._lock:
            if self._temporary is None:
                advice = f"Set {FOLDER_VARIABLE}." if self.path == _cache_root() else ""
                log.warning("Finished work is kept for this run only: %s %s", error, advice)
                self._temporary = tempfile.TemporaryDirectory(prefix="qcsvm-")
                self.path = Path(self._temporary.name)


_roots: weakref.WeakValueDictionary[tuple[Path, float], _Root] = weakref.WeakValueDictionary()


class Cache:
    """The saved results of one computation, by key. A missing or damaged one is computed again.

    A result is an array, a stored record, a plain number or text, or tuples of those. It is found
    again only by the same code, with the same libraries, on the same kind of processor. So a
    cache saves time, and never changes a result.
    """

    def __init__(self, *identity: object, folder: Path | None = None) -> None:
        """Open the cache for an `identity`: all that its results depend on, apart from their keys.

        The shared cache holds what is read or measured from photos. A cache in a `folder` of its
        own may hold anything, and has no limit on its size.
        """
        settings = (folder, math.inf) if folder else (_cache_root(), _cache_limit())
        self._root = _roots.setdefault(settings, _Root(*settings))
        code = source_hash() if folder else source_hash(*_PACKAGES_FOR_PHOTOS)
        self._name = content_hash((code, versions(), processor(), *identity))[:32]

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        """Return the result that is saved under a key, or else compute it and save it."""
        if (value := self.find(key)) is None:
            self.put(key, value := compute())
        return value

    def has(self, key: str) -> bool:
        """Return whether a key has an entry, and mark it as recently used so that it is kept."""
        path = self._path(key)
        with contextlib.suppress(OSError):
            os.utime(path)
        return os.path.isfile(path)

    def find(self, key: str) -> Any:
        """Return the result that is saved under a key, or None if it is missing or damaged."""
        with contextlib.suppress(Exception):
            return _deserialize(np.fromfile(self._path(key), np.uint8)) if self.has(key) else None
        return None

    def put(self, key: str, value: object) -> None:
        """Save a result under a key."""
        content = _serialize(value)
        self._root.has_grown.set()
        try:
            self._write(key, content)
        except QcsvmError as error:
            self._root.switch_to_temporary_folder(error)
            self._write(key, content)

    def _path(self, key: str) -> str:
        # Building a Path takes as long as reading a small entry.
        return os.path.join(self._root.path, self._name, key)

    def _write(self, key: str, content: bytearray) -> None:
        with atomic_file(Path(self._path(key)), durable=False) as file:
            file.write(content)


def _serialize(value: object) -> bytearray:
    """Return the bytes of a cache entry: its arrays, a JSON index, its offset and a checksum.

    A model file's zip would take several times as long to read.
    """
    content = bytearray()

    def appended(values: Array) -> str:
        content.extend(bytes(-len(content) % _ALIGNMENT_BYTES))
        place = json.dumps([values.shape, values.dtype.str, len(content)])
        content.extend(values.tobytes())
        return place

    index = json.dumps(encoded(value, appended)).encode()
    content += index + len(content).to_bytes(8)
    content += xxh3_64_digest(content)
    return content


def _deserialize(content: Array) -> Any:
    """Return the value in the bytes of a cache entry, or None if its checksum is wrong."""
    if xxh3_64_digest(content[:-8].data) != content[-8:].tobytes():
        return None

    def array(place: str) -> Array:
        shape, dtype, start = json.loads(place)
        return np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)

    index = content[int.from_bytes(content[-16:-8].tobytes()) : -16]
    return decoded(json.loads(index.tobytes()), array, {})


def content_hash(value: object) -> str:
    """Return a hash of the content of an array, a stored record, a plain value or a tuple.

    A record with an `identity` attribute gives that instead, so that large weights are hashed only
    once.
    """
    if isinstance(value, Stored):
        return getattr(value, "identity", None) or fields_hash(value)
    return (
        fingerprint(*map(content_hash, value)) if isinstance(value, tuple) else fingerprint(value)
    )


def fields_hash(record: Stored) -> str:
    """Return a hash of a stored record's kind and of the content of all its fields."""
    fields = tuple((name, getattr(record, name)) for name in type(record).model_fields)
    return content_hash((record.kind, fields))


def cache_home() -> Path:
    """Return the folder in which qcsvm keeps things between runs on this machine."""
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("qcsvm"))


def _cache_root() -> Path:
    return cache_home() / "qcsvm-features"


def _cache_limit() -> float:
    """Return the size limit of the shared cache in bytes, as set by QCSVM_CACHE_GB."""
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return 1e9 * float(text)
    raise ConfigError(f"{LIMIT_VARIABLE} is {text!r}, but should be a number such as 20 or 0.5.")


def _trim(root: Path, limit: float, has_grown: threading.Event) -> None:
    """Delete the least recently used cache entries until the rest take at most `limit` bytes."""
    entries = []
    for path in root.glob("*/*") if has_grown.is_set() else ():
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            with contextlib.suppress(OSError):
                path.unlink()
