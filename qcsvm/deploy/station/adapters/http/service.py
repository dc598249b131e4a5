"""What `serve` does, apart from HTTP."""

import tempfile
import threading
from collections import Counter, deque
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client import generate_latest

from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.progress import log
from qcsvm.deploy.station.adapters.http.bodies import Refusal, Submission
from qcsvm.deploy.station.adapters.http.current import CurrentModel
from qcsvm.deploy.station.adapters.http.metrics import Metrics
from qcsvm.deploy.station.log.lines import LONGEST_LINE, LogLine
from qcsvm.deploy.station.outcome import Outcome, Shot, detail_of, sha256_of, views_to_gather
from qcsvm.deploy.station.recorder import Recorder
from qcsvm.model.decision import ERROR, REVIEW
from qcsvm.model.file import ModelFile
from qcsvm.model.inspector import view_for
from qcsvm.model.results import Detail
from qcsvm.version import __version__

_MOST_RECENT = 12
_MOST_RECENT_BYTES = 100_000_000


@dataclass(frozen=True)
class Recent:
    line: LogLine
    outcome: Outcome


class Service:
    """Threads may share it."""

    def __init__(self, current: CurrentModel, recorder: Recorder) -> None:
        self.current, self.recorder = current, recorder
        self.started = datetime.now().astimezone()
        verdicts = *(current.stored.model.targets.classes or ()), REVIEW, ERROR
        self.counts, self.metrics = Counter(dict.fromkeys(verdicts, 0)), Metrics(verdicts)
        self._recent: deque[Recent] = deque(maxlen=_MOST_RECENT)
        self._lock = threading.Lock()
        self.is_ready = True

    def inspect(self, submission: Submission) -> LogLine:
        stored = self.current.stored
        if len(submission.photos) > 1 and stored.model.targets.task != "inspection":
            raise Refusal(400, "the model is not one of inspection, and takes one photo at a time")
        shots = [_shot(stored, view, content) for view, content in submission.photos]
        outcome = Outcome(stored, submission.part, shots)
        try:
            (line,) = self.recorder.record([outcome], syncs=False)
        except (QcsvmError, OSError) as error:
            self._note_failure(error)
            raise Refusal(503, "the verdict could not be logged") from error
        self.is_ready = True
        self.metrics.verdicts.labels(line["verdict"]).inc()
        with self._lock:
            self.counts[line["verdict"]] += 1
            self._recent.append(Recent(line, outcome))
            while len(self._recent) > 1 and self._recent_bytes() > _MOST_RECENT_BYTES:
                self._recent.popleft()
        return line

    def _recent_bytes(self) -> int:
        return sum(len(shot.content or b"") for x in self._recent for shot in x.outcome.shots)

    def recent(self) -> list[Recent]:
        """The latest first."""
        with self._lock:
            return sorted(self._recent, key=lambda each: -each.line["number"])

    def _note_failure(self, error: Exception) -> None:
        if self.is_ready:
            log.warning("No verdicts until the log can be written. %s", error)
        self.is_ready = False

    def beat(self) -> None:
        try:
            self.recorder.beat(self.is_ready)
            if not self.is_ready:
                # A controller that sees "not ready" sends no request that would show a recovery.
                with tempfile.TemporaryFile(dir=self.recorder.logbook.path.parent) as trial:
                    trial.write(bytes(LONGEST_LINE))
                self.is_ready = True
        except (QcsvmError, OSError) as error:
            self._note_failure(error)

    def health(self) -> dict[str, Any]:
        stored = self.current.stored
        return {
            "status": "ok" if self.is_ready else "cannot log",
            "version": __version__,
            "model_sha256": stored.sha256,
            "threshold": stored.model.decision.threshold,
            "views": stored.model.views,
            "model_refused": self.current.refusal is not None,
            "drift": self.recorder.drift,
            "last_number": self.recorder.logbook.last.number,
        }

    def metrics_text(self) -> bytes:
        self.metrics.drift.set(bool(self.recorder.drift))
        self.metrics.ready.set(self.is_ready)
        self.metrics.model_refused.set(self.current.refusal is not None)
        self.metrics.model.info({"sha256": self.current.stored.sha256})
        return generate_latest(self.metrics.registry)


def _shot(stored: ModelFile, view: str, content: bytes) -> Shot:
    views = views_to_gather(stored)
    # Where there is no choice of view, a form may call its file anything.
    view = view_for(stored.model, view if views else "")
    if views and view not in views:
        unnamed = "the photo has no view" if content else "the request holds no photo"
        what = f"the model has no view {view}" if view else unnamed
        detail = Detail.of_failure(f"{what}; send a form with a file for each of {listed(views)}")
    elif not content:
        detail = Detail.of_failure("the photo is empty")
    else:
        detail = detail_of(stored, view, content)
    return Shot(detail, view, content, sha256_of(content))
