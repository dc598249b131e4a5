"""Summing up the verdicts of a shift."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from qcsvm.core.verdicts import Verdict
from qcsvm.deploy.station.log.lines import LogLine
from qcsvm.evaluation.metrics.wording import aligned, percent

_MOST_REASONS = 5
_MOST_DRIFT_LINES = 10
_MOST_HOURS = 25
# The figures in a reason differ from photo to photo, and would make each one unique.
_FIGURES = re.compile(r" \([^()]*\d[^()]*\)")


@dataclass(frozen=True)
class Shift:
    """Times are those of this machine's zone."""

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


def shift_of(lines: Iterable[LogLine], since: datetime | None, until: datetime | None) -> Shift:
    """It takes all of the lines, so that a check of their chain runs to its end."""
    since, until = (moment and moment.astimezone() for moment in (since, until))
    by_hour: dict[str, Counter[str]] = defaultdict(Counter)
    by_recipe: dict[str, Counter[str]] = defaultdict(Counter)
    models, reasons, drift = Counter[str](), Counter[str](), []
    first, last, pause, late = None, None, 0.0, 0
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
        late += bool(line.get("late"))
        if line["reason"]:
            reasons[f"{line['verdict']}: {_FIGURES.sub('', line['reason'])}"] += 1
        if line["drift"]:
            drift.append((moment, line["drift"]))
    counts = sum(by_hour.values(), Counter[str]())
    # A classifier's verdicts are its classes.
    names = list(map(str, Verdict)) if counts.keys() <= {*Verdict} else sorted(counts)
    return Shift(
        first,
        last,
        {name: counts[name] for name in names},
        {hour: {name: each[name] for name in names} for hour, each in by_hour.items()},
        {recipe: {name: each[name] for name in names} for recipe, each in by_recipe.items()},
        dict(models),
        dict(reasons.most_common(_MOST_REASONS)),
        drift,
        pause,
        late,
    )


def shift_lines(shift: Shift) -> list[str]:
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
    if shift.reasons:
        lines += ["", "The commonest reasons:"]
        lines += [f"{count:>8,}  {reason}" for reason, count in shift.reasons.items()]
    if shift.drift:
        lines += ["", f"{len(shift.drift):,} warning(s) of drift, the latest last:"]
        latest = shift.drift[-_MOST_DRIFT_LINES:]
        lines += [f"  {moment:%Y-%m-%d %H:%M:%S}  {warning}" for moment, warning in latest]
    return lines
