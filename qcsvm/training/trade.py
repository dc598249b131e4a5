"""What each limit would do to a run's parts, from strict to lenient."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from qcsvm.evaluation.metrics.figures import InspectionFigures
from qcsvm.evaluation.metrics.tail import GoodScores
from qcsvm.evaluation.metrics.thresholds import escape_threshold
from qcsvm.evaluation.metrics.wording import aligned, bound
from qcsvm.model.decision import Decision
from qcsvm.training.fitting.limits import ExpectedRates
from qcsvm.training.saved_verdicts import Verdicts

_GOOD_SHARES = (0.5, 0.3, 0.2, 0.15, 0.1, 0.07, 0.03, 0.02, 0.01, 0.005, 0.001)
# The last is out of reach, and so allows no escape.
_ESCAPE_RATES = (0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 1e-6)


@dataclass(frozen=True)
class TradeOff:
    rule: str  # `now`, `new`, or empty
    decision: Decision
    figures: InspectionFigures
    expected: ExpectedRates | None

    @classmethod
    def of(cls, rule: str, decision: Decision, folded: Verdicts) -> "TradeOff":
        expected = ExpectedRates.of(folded.part_scores, decision)
        return cls(rule, decision, folded.under(decision).figures, expected)

    @property
    def counts(self) -> tuple[int, int, int]:
        figures = self.figures
        return figures.escaped_parts, figures.rejected_parts, figures.not_passed_parts

    def as_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule or None,
            "threshold": self.decision.threshold,
            **self.decision.model_dump(include={"pass_below", "fail_from"}),
            "expected": self.expected and asdict(self.expected),
            **asdict(self.figures),
        }

    def cells(self) -> tuple[str, ...]:
        figures, tested = self.figures, self.figures.tested_defective_parts
        return (
            self.rule,
            f"{self.decision.pass_below:.4f}",
            f"{self.decision.fail_from:.4f}",
            f"{figures.escaped_parts:,} of {tested:,}" if tested else "not measured",
            bound(figures.escape_rate_upper) if tested else "",
            f"{figures.not_passed_parts:,} of {figures.good_parts:,}",
            f"{self.expected.not_passed_rate:.1%}" if self.expected else "",
            bound(figures.not_passed_rate_upper),
            f"{figures.rejected_parts:,}",
        )


def trade_offs(folded: Verdicts, new: Decision | None) -> list[TradeOff]:
    """Out of fold, so that choosing among them leaves the holdout unseen."""
    now, parts = folded.model.decision, folded.part_scores
    last = new or now

    def row(pass_below: float) -> TradeOff:
        has_review = last.pass_below < last.fail_from
        fail_from = max(last.fail_from, pass_below) if has_review else pass_below
        return TradeOff.of("", Decision(pass_below=pass_below, fail_from=fail_from), folded)

    rows = [TradeOff.of(name, x, folded) for name, x in (("now", now), ("new", new)) if x]
    limits = map(GoodScores.of(parts.good).limit, _GOOD_SHARES) if len(parts.good) else ()
    rows += map(row, dict.fromkeys(limits))
    for rate in _ESCAPE_RATES if len(parts.defective) else ():
        further = row(escape_threshold(parts.good, parts.defective, rate))
        if all(further.counts != each.counts for each in rows):
            rows.append(further)
    return sorted(rows, key=lambda each: each.decision.pass_below)


def trade_lines(rows: Sequence[TradeOff]) -> Iterator[str]:
    yield "From strict to lenient: what each limit does to the training parts, out of fold."
    above = "", "pass", "fail", "", "95%", "good parts", "expected", "95%", "false"
    below = "", "below", "from", "escapes", "bound", "not passed", "if new", "bound", "rejects"
    yield from aligned([above, below, *(row.cells() for row in rows)])
