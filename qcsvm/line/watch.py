"""Giving each photo that arrives in a folder one verdict.

It polls, because network shares send no events. It times files by its own clock alone, because a
share's clock may be wrong.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from qcsvm.base.arrays import slices
from qcsvm.base.limits import MAX_PHOTO_BYTES
from qcsvm.base.progress import log
from qcsvm.data.layouts.folders import photos_below
from qcsvm.inspection.batch import log_note_once
from qcsvm.inspection.inspector import inspect_photos
from qcsvm.inspection.results import Detail
from qcsvm.line.drift import DriftMonitor
from qcsvm.line.logbook import Logbook, LogLine
from qcsvm.model.decision import ERROR, REVIEW
from qcsvm.model.file import ModelFile

_MOST_WAITING = 5000
_PHOTOS_A_WRITE = 16
_UNFINISHED = "the file ends as a half-written one does; if all photos do, set --patience 0"


@dataclass
class _Arrival:
    path: str
    stamp: tuple[int, int]  # size and time of the last change
    since: float  # when that stamp was first seen
    sha256: str | None = None


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path) if os.path.exists(path) else os.lstat(path)
    return status.st_size, status.st_mtime_ns


class Watcher:
    def __init__(
        self,
        stored: ModelFile,
        folder: Path,
        logbook: Logbook,
        include: str | None,
        settle: float,
        patience: float,
    ) -> None:
        self._stored, self._folder, self._logbook, self._include = stored, folder, logbook, include
        self._settle, self._patience = settle, patience
        self._waiting: dict[str, _Arrival] = {}
        self._drift = DriftMonitor()
        self.unlisted: set[str] = set()
        self._notes: set[str] = set()
        self._has_more = False
        if logbook.models - {stored.sha256}:
            log.warning(
                "The log holds verdicts of another model, and those photos are not inspected "
                "again. For that, choose another --log."
            )

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._has_more)

    def poll(self) -> Iterator[LogLine]:
        """Look once, and yield what was logged."""
        self._scan()
        now = time.monotonic()
        ready = [name for name, each in self._waiting.items() if now - each.since >= self._settle]
        ready.sort(key=lambda name: (self._waiting[name].stamp[1], name))
        for part in slices(len(ready), _PHOTOS_A_WRITE):
            results = ((name, x) for name in ready[part] if (x := self._inspect(name)))
            entries = [self._entry(*result) for result in results]
            if entries:
                self._logbook.append(entries)
            yield from entries

    def _scan(self) -> None:
        errors: list[OSError] = []
        before, self._waiting, self._has_more = self._waiting, {}, False
        room = _MOST_WAITING - len(before)
        for name, path in photos_below(self._folder, self._include, False, errors.append):
            try:
                stamp = _stamp(path)
            except OSError:
                continue
            if self._logbook.has_stamp(name, stamp):
                continue
            if name in before and before[name].stamp == stamp:
                self._waiting[name] = before[name]
            elif name in before or (room := room - 1) >= 0:
                self._waiting[name] = _Arrival(path, stamp, time.monotonic())
            else:
                self._has_more = True
        for error in errors:
            if error.filename not in self.unlisted:
                log.warning("Cannot list %s: %s. Trying again.", error.filename, error.strerror)
        self.unlisted = {error.filename for error in errors}

    def _inspect(self, name: str) -> Detail | None:
        """The verdict, unless the file is not finished or was logged before."""
        arrival = self._waiting[name]
        try:
            if not os.path.isfile(arrival.path) or arrival.stamp[0] > MAX_PHOTO_BYTES:
                raise OSError(0, "it is not a file of a photo's size")
            content = Path(arrival.path).read_bytes()
            if _stamp(arrival.path) != arrival.stamp:
                return None
            arrival.sha256 = hashlib.sha256(content).hexdigest()
            detail = inspect_photos(self._stored, [content])[0]
            is_whole = detail.inspection.verdict != ERROR
            if is_whole and self._patience and not looks_finished(content):
                doubted = replace(detail.inspection, verdict=REVIEW, reason=_UNFINISHED)
                detail, is_whole = replace(detail, inspection=doubted), False
        except OSError as error:
            detail, is_whole = (
                Detail.of_failure(f"the photo cannot be read: {error.strerror}"),
                False,
            )
        if self._logbook.has_content(name, arrival.sha256):
            self._logbook.restamp(name, self._waiting.pop(name).stamp)
            return None
        is_overdue = time.monotonic() - arrival.since >= self._patience
        return detail if is_whole or is_overdue else None

    def _entry(self, name: str, detail: Detail) -> LogLine:
        arrival = self._waiting.pop(name)
        log_note_once(name, detail, self._notes)
        drift = self._drift.observe(*detail.likenesses[0][1:]) if detail.likenesses else None
        if drift:
            log.warning("%s Check the lamp, the lens and the fixture. (At %s)", drift, name)
        return {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "path": arrival.path,
            **detail.inspection.fields(),
            "threshold": self._stored.model.decision.threshold,
            "image_sha256": arrival.sha256,
            "model_sha256": self._stored.sha256,
            "drift": drift,
            "name": name,
            "bytes": arrival.stamp[0],
            "modified_ns": arrival.stamp[1],
        }


def looks_finished(content: bytes) -> bool:
    """Catches what decodes though it is unfinished: a missing trailer, or room not yet filled."""
    if content.startswith(b"\x89PNG"):
        return b"IEND\xaeB`\x82" in content[-1024:]
    if content.startswith(b"\xff\xd8"):
        return content.rstrip(b"\0\xff\r\n").endswith(b"\xff\xd9") or not content.endswith(b"\0")
    return any(content[-max(64, len(content) // 50) :])
