"""The state machine under `watch` and `serve`. Every verdict passes through `Station.conclude`.

Its rule: a controller that follows the manual never passes a part on another part's verdict.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log
from qcsvm.core.verdicts import Reason, ReasonCode, Verdict
from qcsvm.model.batch import log_note_once
from qcsvm.model.inspection import Detail
from qcsvm.results.log_lines import LogLine
from qcsvm.station.archive import PhotoArchive
from qcsvm.station.drift import RecipeDrift
from qcsvm.station.jobs import Job, JudgedFrame, LateCause, LoggedVerdict, sent_to_review
from qcsvm.station.logbook import Logbook
from qcsvm.station.recipes import Recipe, Recipes, UnknownRecipe
from qcsvm.station.repeated_frames import REMEMBERED_PARTS, RecentFrames
from qcsvm.station.triggers import Trigger, Triggers

# An adapter that was held up for longer cannot tell how old the frames are that it then finds.
_LONGEST_ABSENCE_SECONDS = 2.0
_SECONDS_TO_CATCH_UP = 0.25
_STALLED_AFTER_SECONDS = 30.0


class StationStatus(StrEnum):
    """Only `ok` is ready."""

    OK = "ok"
    STARTING = "starting"
    CANNOT_LOG = "cannot log"
    CANNOT_LIST = "cannot list"
    STALLED = "stalled"


class CannotLog(QcsvmError):
    """No verdict was given, because the log could not take it."""


@dataclass(frozen=True)
class StationRules:
    """What the user has asked of the station. Times are in seconds."""

    deadline: float = math.inf
    allows_repeats: bool = False
    has_handshake: bool = False
    camera_delay: float | None = None


class Station:
    """Turns jobs into results, and knows whether it is ready for more. Threads may share it."""

    def __init__(
        self,
        recipes: Recipes,
        logbook: Logbook,
        rules: StationRules,
        archive: PhotoArchive | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.recipes, self.logbook, self.rules, self.clock = recipes, logbook, rules, clock
        self.triggers = Triggers(clock, rules.deadline, rules.camera_delay)
        self.drift = RecipeDrift(recipes)
        # Each is called with every result, in the order of the log.
        self.listeners: list[Callable[[LoggedVerdict], None]] = []
        # What an adapter wants the operator to know, by the adapter's name.
        self.warnings: dict[str, str] = {}
        self.counts = Counter[str]()
        self.last_beat: float | None = None
        self._archive, self._lock = archive, threading.RLock()
        self._can_log = self._can_list = True
        self._backlog_until, self._newest_turn = -math.inf, (-math.inf, 0)
        self._notes: set[str] = set()
        self._recent = RecentFrames()
        # A camera that froze before a restart is still frozen after it.
        for line in logbook.last_lines(REMEMBERED_PARTS):
            age = datetime.now(UTC) - datetime.fromisoformat(line["time"])
            self._recent.remember(line, clock() - abs(age.total_seconds()))

    @property
    def status(self) -> StationStatus:
        if self.last_beat is None:
            return StationStatus.STARTING
        if not self._can_log:
            return StationStatus.CANNOT_LOG
        if not self._can_list:
            return StationStatus.CANNOT_LIST
        patience = min(max(self.rules.deadline, _LONGEST_ABSENCE_SECONDS), _STALLED_AFTER_SECONDS)
        return (
            StationStatus.STALLED if self.clock() - self.last_beat > patience else StationStatus.OK
        )

    def beat(self) -> None:
        """The heartbeat. Only a thread that judges may call it, so it stops when they all stick."""
        self.last_beat = self.clock()

    def note_absence(self, since: float) -> None:
        """An adapter has not listened since then, as when the process or a share was frozen."""
        if self.clock() - since > _LONGEST_ABSENCE_SECONDS:
            self._note_outage()

    def _note_outage(self) -> None:
        self._backlog_until = self.clock() + _SECONDS_TO_CATCH_UP
        self.triggers.keep_quiet()

    def recipe_for(self, asked: str | None, trigger: int | None) -> Recipe | UnknownRecipe:
        """The one that the frame or its trigger asks for. If both do, they must agree."""
        if not (number := self.triggers.recipe_number(trigger)):
            return self.recipes.find(asked)
        recipe = self.recipes.find(str(number))
        if asked is not None and self.recipes.find(asked).name != recipe.name:
            reason = f"the frame names the recipe {asked}, but its trigger the recipe {number}"
            return UnknownRecipe(asked, reason)
        return recipe

    def conclude(self, job: Job, waits_for_disk: bool = False) -> LogLine:
        """Give the job its verdict: log it, and only then pass it on. A retry gets its old line."""
        entry = job.entry()
        with self._lock:
            self.beat()
            repetition = Reason()
            if not self.rules.allows_repeats:
                if line := self._recent.first_try(entry, self.clock()):
                    return line
                repetition = self._recent.repetition(entry, self.clock())
            late_cause = self._late_cause(job)
            entry = self._overruled(entry, job, repetition, late_cause)
            is_backlog = late_cause == LateCause.BACKLOG
            drift = None if repetition else self.drift.observe(job, is_backlog)
            line = self._log(entry, job, drift, late_cause, waits_for_disk and not late_cause)
            self._recent.remember(line, self.clock())
            self.triggers.answer(job, line)
            is_newest = job.turn >= self._newest_turn
            self._newest_turn = max(job.turn, self._newest_turn)
            # Asked anew, for the disk may have taken its time.
            is_current = not (late_cause or self._late_cause(job) or job.has_successor())
            self._pass_on(LoggedVerdict(line, job, is_newest, is_current))
        return line

    def _late_cause(self, job: Job) -> LateCause | None:
        if job.is_backlog or job.since < self._backlog_until:
            return LateCause.BACKLOG
        if self.clock() - job.since > self.rules.deadline:
            return LateCause.DEADLINE
        if job.is_abandoned():
            return LateCause.ABANDONED
        return LateCause.OVERTAKEN if job.turn < self._newest_turn else None

    def _overruled(
        self, entry: LogLine, job: Job, repetition: Reason, late_cause: LateCause | None
    ) -> LogLine:
        """The station's doubts can only take a `good` away; a repeated frame says nothing."""
        if repetition and entry["verdict"] != Verdict.ERROR:
            return sent_to_review(entry, repetition)
        if entry["verdict"] != Verdict.GOOD:
            return entry
        doubt = job.doubt
        if late_cause == LateCause.DEADLINE:
            seconds = self.rules.deadline
            doubt = Reason(ReasonCode.LATE, f"the verdict took over --deadline ({seconds:g} s)")
        if self.rules.has_handshake and not doubt:
            doubt = self.triggers.doubt_about(job, late_cause == LateCause.BACKLOG)
        return sent_to_review(entry, doubt) if doubt else entry

    def _log(
        self, entry: LogLine, job: Job, drift: str | None, late: LateCause | None, syncs: bool
    ) -> LogLine:
        for frame in job.frames:
            log_note_once(frame.name or "A photo", frame.detail, self._notes)
        if self._archive:
            entry = self._archive.keep(entry, job.frames)
        entry = entry | {"drift": drift, "late": bool(late), "late_cause": late}
        try:
            (line,) = self.logbook.append([entry])
            if syncs:
                self.logbook.sync()
        except (QcsvmError, OSError) as error:
            self._note_log_failure(error)
            raise CannotLog(str(error)) from error
        return line

    def _pass_on(self, result: LoggedVerdict) -> None:
        self.counts[result.line["verdict"]] += 1
        for listener in self.listeners:
            listener(result)

    def _note_log_failure(self, error: Exception) -> None:
        if self._can_log:
            log.warning("No verdicts until the log can be written. %s", error)
        self._can_log = False

    def tick(self, heard_until: float, can_list: bool = True) -> None:
        """What time alone brings about. The adapter that brings frames calls it ten times a second,
        and says up to when it has reported every frame."""
        self._can_list = can_list
        if not can_list:
            self.triggers.keep_quiet()
        try:
            with self._lock:
                self.logbook.follow_rotation()
                if not self._can_log:
                    # A controller that sees "not ready" sends no part that would show a recovery.
                    self.logbook.require_room()
                    self._can_log = True
                    self._note_outage()
                    log.info("The log can be written again.")
                for trigger, reason in self.triggers.failures(heard_until):
                    self._fail(trigger, reason)
            self.logbook.sync()
        except (QcsvmError, OSError) as error:
            self._note_log_failure(error)

    def _fail(self, trigger: Trigger, reason: Reason) -> None:
        recipe = self.recipe_for(None, trigger.id)
        frames = [JudgedFrame(Detail.of_failure(reason.text, reason.code))]
        job = Job(recipe, str(trigger.id), trigger.id, frames, trigger.since, (trigger.since, 0))
        entry = job.entry() | {"reason": reason.text, "reason_code": reason.code}
        line = self._log(entry, job, None, None, syncs=False)
        self.triggers.give_result(trigger, line)
        self._pass_on(LoggedVerdict(line, job, is_newest=True, is_current=False))
