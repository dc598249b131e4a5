"""The work of `qcsvm log`: checks a verdict log's hash chain, and summarizes a production shift."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from qcsvm.core.text import aligned, percent
from qcsvm.core.verdicts import Verdict
from qcsvm.results.log_lines import Link, LogLine, is_unchanged, not_a_log, parsed, texts_in
from qcsvm.station.recent_scores import RecentScores, note_score

# These limit how many entries of each kind the report lists.
_MOST_REASONS = 5
_MOST_DRIFT_LINES = 10
_MOST_HOURS = 25
_MOST_FAULTS = 100

# The figures in a reason differ from photo to photo, and would make each one unique.
_FIGURES = re.compile(r" \([^()]*\d[^()]*\)")


@dataclass(frozen=True)
class ShiftSummary:
    """The counts of verdicts, their reasons and the drift warnings in one production shift.

    Times are in this machine's time zone.
    """

    first: datetime | None
    last: datetime | None
    verdicts: dict[str, int]
    by_hour: dict[str, dict[str, int]]
    by_recipe: dict[str, dict[str, int]]
    models: dict[str, int]
    reasons: dict[str, int]
    drift: list[tuple[datetime, str]]
    longest_pause_seconds: float
    late: int
    recent_scores: dict[str, RecentScores]  # The key is the recipe's name.


def shift_of(
    lines: Iterable[LogLine], since: datetime | None, until: datetime | None
) -> ShiftSummary:
    """Summarize the log lines whose time lies from `since` up to, but not including, `until`.

    All lines are consumed, even those after `until`, so that a hash check that yields them
    finishes.
    """
    since, until = (moment and moment.astimezone() for moment in (since, until))
    by_hour: dict[str, Counter[str]] = defaultdict(Counter)
    by_recipe: dict[str, Counter[str]] = defaultdict(Counter)
    models, reasons = Counter[str](), Counter[str]()
    recent_scores: dict[str, RecentScores] = {}
    drift = []
    first = last = None
    pause = 0.0
    late = 0
    for line in lines:
        moment = datetime.fromisoformat(line["time"]).astimezone()
        if (since and moment < since) or (until and moment >= until):
            continue
        pause = max(pause, (moment - (last or moment)).total_seconds())
        first, last = first or moment, moment
        by_hour[f"{moment:%Y-%m-%d %H}:00"][line["verdict"]] += 1
        # A part of an unknown recipe has met no model, and older releases named no recipe.
        if line["model_sha256"]:
            models[line["model_sha256"]] += 1
            if recipe := line.get("recipe"):
                by_recipe[recipe][line["verdict"]] += 1
        note_score(recent_scores, line)
        if line.get("late"):
            late += 1
        if line["reason"]:
            reasons[f"{line['verdict']}: {_FIGURES.sub('', line['reason'])}"] += 1
        if line["drift"]:
            drift.append((moment, line["drift"]))
    counts = sum(by_hour.values(), Counter[str]())
    # A classifier's verdicts are its classes.
    names = list(map(str, Verdict)) if counts.keys() <= {*Verdict} else sorted(counts)

    def with_zeros(tally: Counter[str]) -> dict[str, int]:
        return {name: tally[name] for name in names}

    return ShiftSummary(
        first=first,
        last=last,
        verdicts=with_zeros(counts),
        by_hour={hour: with_zeros(tally) for hour, tally in by_hour.items()},
        by_recipe={recipe: with_zeros(tally) for recipe, tally in by_recipe.items()},
        models=dict(models),
        reasons=dict(reasons.most_common(_MOST_REASONS)),
        drift=drift,
        longest_pause_seconds=pause,
        late=late,
        recent_scores=recent_scores,
    )


def shift_lines(shift: ShiftSummary) -> list[str]:
    """Format the summary of a production shift as lines of text for the terminal."""
    total = sum(shift.verdicts.values())
    if not total:
        return ["No verdicts."]
    rows = [("All", shift.verdicts)]
    if len(shift.by_recipe) > 1:
        rows = [*sorted(shift.by_recipe.items()), *rows]
    if 1 < len(shift.by_hour) <= _MOST_HOURS:
        rows = [*shift.by_hour.items(), *rows]
    table = [
        ["", *shift.verdicts],
        *([name, *(f"{count:,}" for count in counts.values())] for name, counts in rows),
        ["Share", *(percent(count / total) for count in shift.verdicts.values())],
    ]
    lines = [
        f"{total:,} verdict(s) from {shift.first:%Y-%m-%d %H:%M:%S} to "
        f"{shift.last:%Y-%m-%d %H:%M:%S %Z}. The longest pause was "
        f"{shift.longest_pause_seconds:,.0f} s.",
        "",
        *aligned(table),
        "",
        *(f"{count:,} by the model {model}" for model, count in shift.models.items()),
    ]
    if shift.late:
        lines.append(
            f"{shift.late:,} came late: from a backlog, past the deadline, abandoned or overtaken."
        )
    for recipe, recent in sorted(shift.recent_scores.items()):
        whose = f" of {recipe}" if len(shift.recent_scores) > 1 else ""
        lines += ["", f"The last {len(recent.scores)} score(s){whose}:", *recent.histogram_lines()]
    if shift.reasons:
        lines += ["", "The commonest reasons:"]
        lines += [f"{count:>8,}  {reason}" for reason, count in shift.reasons.items()]
    if shift.drift:
        lines += ["", f"{len(shift.drift):,} warning(s) of drift, the latest last:"]
        latest = shift.drift[-_MOST_DRIFT_LINES:]
        lines += [f"  {moment:%Y-%m-%d %H:%M:%S}  {warning}" for moment, warning in latest]
    return lines


def oldest_first(paths: Sequence[Path]) -> list[Path]:
    """Sort the files of a rotated log by their first lines, since their names are no guide."""

    def start(path: Path) -> tuple[int, str]:
        is_empty = True
        for _, text in texts_in(path):
            if line := parsed(text):
                return line.get("number", 1), line["time"]
            is_empty = False
        if not is_empty:
            raise not_a_log(path, "throughout")
        return 0, ""

    return sorted(dict.fromkeys(paths), key=start)


class ChainCheck:
    """Verifies the hash chain through the files of one verdict log, and records where it breaks.

    `expected` is the hash, or its first digits, of a line that the log must still contain.
    """

    def __init__(self, expected: str | None = None) -> None:
        self.faults: list[str] = []
        self.first_number: int | None = None
        self.last = Link()
        # This counts the lines without hashes (from release 1.0) that no later hash covers.
        self.unprotected = 0
        self._expected = expected
        self._is_chained = self._follows_fault = False

    def lines(self, paths: Sequence[Path]) -> Iterator[LogLine]:
        """Yield every readable line of the log files, oldest first, and check its hash.

        `faults` is complete only once the iterator is exhausted.
        """
        for path in oldest_first(paths):
            for line_number, text in texts_in(path):
                line = parsed(text)
                fault = self._fault(text, line) if line else "is not a line of a log"
                if fault and len(self.faults) < _MOST_FAULTS:
                    self.faults.append(f"Line {line_number:,} of {path} {fault}.")
                # An unreadable line also breaks the link to the next, which is not a second fault.
                self._follows_fault = line is None
                if line:
                    self._advance(text, line)
                    yield line
        if self._expected:
            self.faults.append(
                f"No line has the hash {self._expected}: the log was cut short or written anew."
            )

    def _fault(self, text: bytes, line: LogLine) -> str | None:
        """Return how a log line breaks the hash chain, as the end of a sentence, or None."""
        if "hash" not in line:
            return "has no hash" if self._is_chained or "previous" in line else None
        if not is_unchanged(text, line):
            return "was changed"
        is_start = self.first_number is None and line.get("continues")
        if is_start or self._follows_fault or line["previous"] == self.last.hash:
            return None
        if line["previous"] is None:
            return "begins a new chain: check that log on its own"
        if (missing := line["number"] - self.last.number - 1) > 0:
            return f"follows a gap of {missing:,} line(s)"
        if missing:
            return "is out of order, or follows a line that was added"
        return "follows a line that was changed" if self._is_chained else "follows changed lines"

    def _advance(self, text: bytes, line: LogLine) -> None:
        self.last = self.last.past(text, line)
        self.first_number = self.first_number or self.last.number
        self._is_chained |= "hash" in line
        self.unprotected = 0 if self._is_chained else self.unprotected + 1
        if self._expected and str(self.last.hash).startswith(self._expected):
            self._expected = None
