"""What becomes of a verdict, from `watch` and `serve` alike: it is logged, and then passed on."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from qcsvm.core.progress import log
from qcsvm.deploy.station.archive import PhotoArchive
from qcsvm.deploy.station.drift import DriftMonitor
from qcsvm.deploy.station.log.lines import LogLine
from qcsvm.deploy.station.log.logbook import Logbook
from qcsvm.deploy.station.outcome import Outcome
from qcsvm.model.batch import log_note_once


class VerdictSink(Protocol):
    """A way for verdicts to go on from the log."""

    def send(self, line: LogLine) -> None:
        """Called in the order of the log, after the line is in it."""

    def beat(self, is_ready: bool, is_drifting: bool) -> None:
        """Called several times a second, by the loop whose life it stands for."""


class Recorder:
    """Threads may share it."""

    def __init__(
        self, logbook: Logbook, sinks: Sequence[VerdictSink], archive: PhotoArchive | None
    ) -> None:
        self.logbook, self.archive, self._sinks = logbook, archive, list(sinks)
        self._lock = threading.Lock()
        # By branch and lateness: old photos in between would hide a drift of the new ones.
        self._monitors: dict[tuple[str, bool], DriftMonitor] = defaultdict(DriftMonitor)
        self._model_sha256: str | None = None
        self._notes: set[str] = set()

    def record(self, outcomes: Sequence[Outcome], syncs: bool) -> list[LogLine]:
        """Without `syncs`, the lines reach the disk itself at the next beat."""
        kept = [self.archive.keep(x) if self.archive else [None] * len(x.shots) for x in outcomes]
        with self._lock:
            entries = [
                x.entry(self._observe(x), copies) for x, copies in zip(outcomes, kept, strict=True)
            ]
            lines = self.logbook.append(entries)
            if syncs:
                self.logbook.sync()
            for line in lines:
                for sink in self._sinks:
                    sink.send(line)
        return lines

    def _observe(self, outcome: Outcome) -> str | None:
        """Warn of what is odd about the photos, and return any new warning of drift."""
        if outcome.stored.sha256 != self._model_sha256:
            self._model_sha256 = outcome.stored.sha256
            self._monitors.clear()
        warnings = []
        for shot in outcome.shots:
            where = shot.name or outcome.part or "a request"
            log_note_once(shot.name or "A photo", shot.detail, self._notes)
            for branch, measures, envelope in shot.detail.guard_results:
                monitor = self._monitors[branch, outcome.is_late]
                if warning := monitor.observe(measures, envelope, branch):
                    log.warning(
                        "%s Check the lamp, the lens and the fixture. (At %s)", warning, where
                    )
                    warnings.append(warning)
        return " ".join(warnings) or None

    @property
    def drift(self) -> list[str]:
        """The warnings that still hold."""
        monitors = list(self._monitors.items())
        return [
            x for (branch, is_late), each in monitors if not is_late and (x := each.warning(branch))
        ]

    def beat(self, is_ready: bool) -> None:
        try:
            with self._lock:
                self.logbook.follow_rotation()
            self.logbook.sync()
        finally:
            for sink in self._sinks:
                sink.beat(is_ready, bool(self.drift))
