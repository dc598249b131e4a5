"""Another decision rule for a run's model, from the scores that the run stored."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.core.errors import ConfigError
from qcsvm.core.files import write_atomically
from qcsvm.evaluation.audit.findings import distrust_of
from qcsvm.evaluation.metrics.figures import InspectionFigures
from qcsvm.evaluation.metrics.readiness import Readiness, readiness_lines, readiness_of
from qcsvm.evaluation.metrics.thresholds import threshold_of_shots
from qcsvm.evaluation.metrics.wording import aligned, bound, figure_lines
from qcsvm.model.decision import Decision
from qcsvm.model.file import model_bytes
from qcsvm.training.folder import FILES
from qcsvm.training.saved_run import SavedRun
from qcsvm.training.saved_verdicts import Verdicts
from qcsvm.training.splitting.holdout_uses import Consultations

# The targets that the trade-off table tries. The last is out of reach, and so allows no miss.
_RATES = (0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 1e-6)


@dataclass(frozen=True)
class ThresholdChange:
    """A run's examples under one decision rule."""

    decision: Decision
    out_of_fold: Verdicts
    holdout: Verdicts | None
    readiness: Readiness | None

    @classmethod
    def of(cls, run: SavedRun, decision: Decision) -> "ThresholdChange":
        folded, held = run.out_of_fold, run.holdout
        if decision != run.stored.model.decision:
            folded, held = folded.under(decision), held and held.under(decision)
        rates = decision.max_escape_rate, decision.max_false_reject_rate
        distrust = distrust_of(run.findings)
        readiness = readiness_of((held or folded).figures, held is not None, *rates, distrust)
        return cls(decision, folded, held, readiness)


def _threshold(folded: Verdicts, escape_rate: float | None, reject_rate: float | None) -> float:
    """As a run places it."""
    is_unusable = ~np.isnan(folded.column("unusable_if_failing")) | ~np.isfinite(folded.scores)
    return threshold_of_shots(
        folded.shots, folded.scores, folded.is_defective, is_unusable, escape_rate, reject_rate
    )


def decision_for(
    run: SavedRun, escape_rate: float | None, reject_rate: float | None, band: float | None
) -> Decision:
    """The rates that are given replace both of the run's. Without any, the threshold stays."""
    decision, folded = run.stored.model.decision, run.out_of_fold
    if escape_rate and not reject_rate and not folded.figures.tested_defective_parts:
        raise ConfigError(
            f"{run.path} was trained on no usable defective part, so nothing places a threshold "
            "for an escape rate.\nUse --max-false-reject-rate, or add defects and run again."
        )
    threshold, width = decision.threshold, decision.review_band if band is None else band
    rates = decision.max_escape_rate, decision.max_false_reject_rate
    if escape_rate or reject_rate:
        threshold, rates = _threshold(folded, escape_rate, reject_rate), (escape_rate, reject_rate)
    return Decision(
        pass_below=threshold,
        fail_from=threshold,
        max_escape_rate=rates[0],
        max_false_reject_rate=rates[1],
    ).with_band(width)


@dataclass(frozen=True)
class TradeOff:
    rule: str  # `now`, `new`, or empty
    threshold: float
    figures: InspectionFigures


def trade_offs(run: SavedRun, new: Decision | None) -> list[TradeOff]:
    """Out of fold, so that choosing among them leaves the holdout unseen."""
    folded, now = run.out_of_fold, run.stored.model.decision
    thresholds = {_threshold(folded, None, rate) for rate in _RATES[3:]}
    if folded.figures.tested_defective_parts:
        thresholds |= {_threshold(folded, rate, None) for rate in _RATES}
    rules = [("now", now), *([("new", new)] if new else [])]
    rules += [("", Decision(pass_below=x, fail_from=x)) for x in sorted(thresholds)]
    rows, seen = [], set()
    for name, rule in rules:
        figures = folded.under(rule).figures
        counts = figures.escaped_parts, figures.rejected_parts, figures.not_passed_parts
        if name or counts not in seen:
            rows.append(TradeOff(name, rule.threshold, figures))
        seen.add(counts)
    return sorted(rows, key=lambda row: row.threshold)


def write_model(run: SavedRun, change: ThresholdChange, path: Path) -> str:
    """Returns the file's hash."""
    if path.name in FILES and (path.parent / "summary.json").is_file():
        raise ConfigError(f"{path} belongs to a run, and stays as that wrote it. Change -o.")
    about, held = run.stored.about, change.holdout
    figures = {
        "cross_validation": (about.cross_validation or {}) | asdict(change.out_of_fold.figures),
        "holdout": held and (about.holdout or {}) | asdict(held.figures),
        "readiness": change.readiness and asdict(change.readiness),
    }
    content = model_bytes(change.out_of_fold.model, about.model_copy(update=figures))
    write_atomically(path, content)
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class NewRule:
    """What `threshold` prints. Without a new rule, that is the table alone."""

    trade_offs: list[TradeOff]
    change: ThresholdChange | None = None
    looks: Consultations | None = None
    model_sha256: str | None = None

    @classmethod
    def of(cls, run: SavedRun, decision: Decision | None, out: Path | None) -> "NewRule":
        if decision is None:
            return cls(trade_offs(run, None))
        change = ThresholdChange.of(run, decision)
        sha256 = write_model(run, change, out) if out else None
        looks = run.look_with(decision) if change.holdout else None
        return cls(trade_offs(run, decision), change, looks, sha256)

    def as_json(self) -> dict[str, Any]:
        table = [
            {"rule": row.rule or None, "threshold": row.threshold, **asdict(row.figures)}
            for row in self.trade_offs
        ]
        if (change := self.change) is None:
            return {"trade_offs": table}
        return change.decision.model_dump() | {
            "threshold": change.decision.threshold,
            "readiness": change.readiness and asdict(change.readiness),
            "cross_validation": asdict(change.out_of_fold.figures),
            "holdout": change.holdout and asdict(change.holdout.figures),
            "holdout_consulted": self.looks and self.looks.count,
            "model_sha256": self.model_sha256,
            "trade_offs": table,
        }

    def lines(self) -> Iterator[str]:
        yield "What each threshold does to the training parts, out of fold:"
        header = "", "threshold", "escapes", "95% bound", "false rejects", "95% bound", "to review"
        yield from aligned([header, *map(_cells, self.trade_offs)])
        if (change := self.change) is None:
            return
        yield ""
        yield f"A part is now defective from a score of {change.decision.threshold:.4g} upwards."
        if band := change.decision.review_band:
            yield f"A score within {band:g} of that goes to review."
        if change.holdout and self.looks:
            yield from ("", f"Holdout ({len(change.holdout):,} examples) under the new rule:")
            yield from figure_lines(change.holdout.figures, with_confusion=False)
            yield self.looks.words
        yield from ("", *readiness_lines(change.readiness)[:-1])


def _cells(row: TradeOff) -> tuple[str, ...]:
    figures, tested = row.figures, row.figures.tested_defective_parts
    return (
        row.rule,
        f"{row.threshold:.4f}",
        f"{figures.escaped_parts:,} of {tested:,}" if tested else "not measured",
        bound(figures.escape_rate_upper) if tested else "",
        f"{figures.rejected_parts:,} of {figures.good_parts:,}",
        bound(figures.false_reject_rate_upper),
        f"{figures.reviewed_good_parts + figures.reviewed_defective_parts:,}",
    )
