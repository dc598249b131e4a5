"""The cache: costly results on disk, keyed by the content of what they were computed from."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path

from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import atomic_file
from qcsvm.core.packing import Package, pack
from qcsvm.core.progress import log
from qcsvm.core.records import Stored, fingerprint
from qcsvm.version import __version__

FOLDER_VARIABLE, LIMIT_VARIABLE = "QCSVM_CACHE", "QCSVM_CACHE_GB"
_USUAL_GIGABYTES = 5
_open_caches: "weakref.WeakSet[FeatureCache]" = weakref.WeakSet()

Value = TypeVar("Value")


class _Entry(Stored):
    kind = "cached_features"
    value: Any


class FeatureCache:
    """The results of one computation. A missing or damaged entry is computed again.

    A result is an array, a stored record, a plain number or text, or tuples of those.
    """

    def __init__(self, *identity: object) -> None:
        """`identity` is all that the results depend on, apart from their keys."""
        self._root, self._limit = _cache_root(), _cache_limit()
        self._folder = self._root / content_hash((__version__, *identity))[:32]
        self._spare: tempfile.TemporaryDirectory[str] | None = None
        self._trim_at_end: object = None
        self.reserved: frozenset[Path] = frozenset()

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        with contextlib.suppress(Exception), (self._folder / key).open("rb") as file:
            _mark_as_used(self._folder / key)
            entry = Package(file).record()
            assert isinstance(entry, _Entry)
            return entry.value
        value = compute()
        self._write(key, pack(_Entry(value=value), {}))
        return value

    def reserve(self, keys: Iterable[str]) -> set[str]:
        """Keep these entries, even past the limit, while this object lives. Gives those at hand."""
        paths = {self._folder / key for key in keys}
        self.reserved |= paths
        _open_caches.add(self)
        self._restore_limit_at_end()
        return {path.name for path in paths if _mark_as_used(path)}

    def _restore_limit_at_end(self) -> None:
        if self._trim_at_end is None:
            self._trim_at_end = weakref.finalize(self, _trim, self._root, self._limit)

    def _write(self, key: str, content: bytes) -> None:
        self._restore_limit_at_end()
        try:
            with atomic_file(self._folder / key, durable=False) as file:
                file.write(content)
        except QcsvmError as error:
            if self._spare is None:
                log.warning(
                    "Features are kept for this run only: %s Set %s.", error, FOLDER_VARIABLE
                )
                self._spare = tempfile.TemporaryDirectory(prefix="qcsvm-")
            self._folder = Path(self._spare.name)
            with atomic_file(self._folder / key, durable=False) as file:
                file.write(content)


def content_hash(value: object) -> str:
    """A hash of records and tuples, down to their arrays. A record may keep its `identity`."""
    if isinstance(value, Stored):
        return getattr(value, "identity", None) or fields_hash(value)
    return (
        fingerprint(*map(content_hash, value)) if isinstance(value, tuple) else fingerprint(value)
    )


def fields_hash(record: Stored) -> str:
    fields = tuple((name, getattr(record, name)) for name in type(record).model_fields)
    return content_hash((record.kind, fields))


def _cache_root() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("qcsvm")) / "qcsvm-features"


def _cache_limit() -> float:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or _USUAL_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return 1e9 * float(text)
    raise ConfigError(f"{LIMIT_VARIABLE} is {text!r}, but should be a number such as 20 or 0.5.")


def _trim(root: Path, limit: float) -> None:
    """Delete the entries that were unused for longest, down to the limit."""
    reserved = {path for cache in _open_caches for path in cache.reserved}
    entries = []
    for path in root.glob("*/*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((path in reserved, status.st_mtime, status.st_size, path))
    for is_reserved, _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0 and not is_reserved:
            with contextlib.suppress(OSError):
                path.unlink()


def _mark_as_used(path: Path) -> bool:
    """Whether the entry is there."""
    with contextlib.suppress(OSError):
        os.utime(path)
    return os.path.isfile(path)
