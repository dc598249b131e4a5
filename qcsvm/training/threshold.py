"""Other limits for a run's model, from the scores that the run stored."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from qcsvm.core.errors import ConfigError
from qcsvm.core.files import write_atomically
from qcsvm.evaluation.audit.findings import distrust_of
from qcsvm.evaluation.metrics.readiness import Readiness, readiness_lines, readiness_of
from qcsvm.evaluation.metrics.wording import counted, figure_lines
from qcsvm.model.decision import Decision
from qcsvm.model.file import model_bytes
from qcsvm.training.config.sections import DecisionRule, validated
from qcsvm.training.fitting.limits import ExpectedRates, fit_decision
from qcsvm.training.folder import FILES
from qcsvm.training.results.known_defects import passing_defects_warning
from qcsvm.training.saved_run import SavedRun
from qcsvm.training.saved_verdicts import Verdicts
from qcsvm.training.splitting.holdout_uses import Consultations
from qcsvm.training.trade import TradeOff, trade_lines, trade_offs


@dataclass(frozen=True)
class Request:
    """What the user asks of `threshold`."""

    max_escape_rate: float | None = None
    max_false_reject_rate: float | None = None
    max_review_rate: float | None = None
    pass_below: float | None = None
    fail_from: float | None = None
    review_band: float | None = None

    def decision(self, run: SavedRun) -> Decision:
        now = run.stored.model.decision
        band = now.review_band if self.review_band is None else self.review_band
        rates = self.max_escape_rate, self.max_false_reject_rate, self.max_review_rate
        has_rates = any(rate is not None for rate in rates)
        if self.pass_below is None and self.fail_from is None:
            return self._for_rates(run, band) if has_rates else now.without_band().with_band(band)
        if has_rates:
            raise ConfigError("Give either rates, or --pass-below and --fail-from.")
        return self._typed(now).with_band(self.review_band or 0)

    def _typed(self, now: Decision) -> Decision:
        """A limit that is not typed stays, unless the other one passes it."""
        low, high = self.pass_below, self.fail_from
        if low is None:
            low = now.pass_below if high is None else min(now.pass_below, high)
        if high is None:
            high = max(now.fail_from, low)
        if low > high:
            raise ConfigError(f"--pass-below is {low:g}, which is above --fail-from, {high:g}.")
        return Decision(pass_below=low, fail_from=high)

    def _for_rates(self, run: SavedRun, band: float) -> Decision:
        """An escape rate or a false reject rate replaces both of the run's."""
        now, parts = run.stored.model.decision, run.out_of_fold.part_scores
        rates = self if self.max_escape_rate or self.max_false_reject_rate else now
        escape, reject = rates.max_escape_rate, rates.max_false_reject_rate
        if escape and not reject and not len(parts.defective):
            raise ConfigError(
                f"{run.path} was trained on no usable defective part, so nothing places a limit "
                "for an escape rate.\nUse --max-false-reject-rate, or add defects and run again."
            )
        review = self.max_review_rate
        keys = {
            "max_escape_rate": escape,
            "max_false_reject_rate": reject,
            "max_review_rate": now.max_review_rate if review is None and reject else review,
            "review_band": band,
        }
        return fit_decision(parts, validated(DecisionRule, keys, "decision").completed())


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
    """What `threshold` prints. Without a new rule, that is the trade alone."""

    before: Verdicts
    trade_offs: list[TradeOff]
    change: ThresholdChange | None = None
    looks: Consultations | None = None
    model_sha256: str | None = None

    @classmethod
    def of(cls, run: SavedRun, decision: Decision | None, out: Path | None) -> "NewRule":
        trade = trade_offs(run.out_of_fold, decision)
        if decision is None:
            return cls(run.out_of_fold, trade)
        change = ThresholdChange.of(run, decision)
        sha256 = write_model(run, change, out) if out else None
        looks = run.look_with(decision) if change.holdout else None
        return cls(run.out_of_fold, trade, change, looks, sha256)

    def as_json(self) -> dict[str, Any]:
        table = {"trade_offs": [row.as_json() for row in self.trade_offs]}
        if (change := self.change) is None:
            return table
        expected = ExpectedRates.of(self.before.part_scores, change.decision)
        return {
            "threshold": change.decision.threshold,
            **change.decision.model_dump(exclude={"band_centre"}),
            "moved": not change.decision.has_limits_of(self.before.model.decision),
            "expected": expected and asdict(expected),
            "passing_defects": change.out_of_fold.passing_defects,
            "readiness": change.readiness and asdict(change.readiness),
            "cross_validation": asdict(change.out_of_fold.figures),
            "holdout": change.holdout and asdict(change.holdout.figures),
            "holdout_consulted": self.looks and self.looks.count,
            "model_sha256": self.model_sha256,
            **table,
        }

    def lines(self) -> Iterator[str]:
        yield from trade_lines(self.trade_offs)
        if (change := self.change) is None:
            return
        folded = change.out_of_fold
        if change.decision.has_limits_of(self.before.model.decision):
            yield from ("", f"Nothing moved: these are the run's limits. {change.decision.rule}")
        else:
            changed = int((folded.column("verdict") != self.before.column("verdict")).sum())
            yield from ("", change.decision.rule)
            yield f"Out of fold, that changes {counted(changed, 'verdict')} of {len(folded):,}."
        if expected := ExpectedRates.of(folded.part_scores, change.decision):
            yield expected.sentence(folded.figures)
        if passing := folded.passing_defects:
            yield passing_defects_warning(passing)
        if change.holdout and self.looks:
            yield from ("", f"Holdout ({len(change.holdout):,} examples) under these limits:")
            yield from figure_lines(change.holdout.figures, with_confusion=False)
            yield self.looks.words
        yield from ("", *readiness_lines(change.readiness)[:-1])
