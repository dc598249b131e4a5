"""Placing the two limits. A run and `threshold` both do so here."""

from dataclasses import dataclass

import numpy as np

from qcsvm.evaluation.metrics.bounds import allowed_misses
from qcsvm.evaluation.metrics.figures import InspectionFigures
from qcsvm.evaluation.metrics.readiness import USUAL_ESCAPE_RATE
from qcsvm.evaluation.metrics.tail import CLEARANCE, GoodScores
from qcsvm.evaluation.metrics.thresholds import PartScores, escape_threshold
from qcsvm.evaluation.metrics.wording import bound
from qcsvm.model.decision import Decision
from qcsvm.training.config.sections import DecisionRule

# A guard is taken to stop this share of good parts, on evidence worth so many parts.
_USUAL_GUARD_SHARE, _WORTH_IN_PARTS = 0.01, 100
# Of the review rate. A guard that stops more is at fault, and must not let defects pass for it.
_MOST_FOR_THE_GUARD = 0.5


def fit_decision(parts: PartScores, rule: DecisionRule) -> Decision:
    """Without a rate, both limits are 0. Without a review rate, they are one threshold."""
    escape, reject, review = rule.max_escape_rate, rule.max_false_reject_rate, rule.max_review_rate
    if reject and len(parts.good):
        pass_below, fail_from = _limits(parts, escape, reject, review or 0)
    else:
        pass_below = escape_threshold(parts.good, parts.defective, escape) if escape else 0.0
        fail_from = pass_below
    return Decision(
        pass_below=pass_below,
        fail_from=fail_from,
        max_escape_rate=escape,
        max_false_reject_rate=reject,
        max_review_rate=review,
    ).with_band(rule.review_band)


def _limits(
    parts: PartScores, escape: float | None, reject: float, review: float
) -> tuple[float, float]:
    good, stopped = GoodScores.of(parts.good), reject + review
    lowest = good.limit(stopped)
    pass_below = good.limit(
        stopped - min(_guard_share(parts, lowest), _MOST_FOR_THE_GUARD * review)
    )
    if len(parts.defective) and (escape or review):
        rate = escape or USUAL_ESCAPE_RATE
        highest = escape_threshold(parts.good, parts.defective, rate)
        is_shown = allowed_misses(len(parts.defective), rate) >= 0
        if is_shown and highest > pass_below:
            # Both targets hold with room to spare, which they share.
            pass_below = (pass_below + highest) / 2
        elif escape and (is_shown or review):
            pass_below = min(pass_below, highest)
    # A labelled defect is stopped wherever the good parts' target allows it.
    below_each = parts.trained - CLEARANCE * np.abs(parts.trained).clip(1, 1 / CLEARANCE)
    pass_below = float(below_each.min(initial=pass_below, where=below_each >= lowest))
    return pass_below, max(good.limit(reject), pass_below) if review else pass_below


def _guard_share(parts: PartScores, pass_below: float) -> float:
    """Of good parts: those that the score would pass, and the guard stops."""
    if parts.objected is None:
        return 0.0
    count = len(parts.good) + int(np.isinf(parts.objected).sum())
    seen = int((parts.objected < pass_below).sum())
    return (seen + _USUAL_GUARD_SHARE * _WORTH_IN_PARTS) / (count + _WORTH_IN_PARTS)


@dataclass(frozen=True)
class ExpectedRates:
    """The shares of new good parts that a decision should cost: estimates, and no bounds."""

    false_reject_rate: float
    not_passed_rate: float

    @classmethod
    def of(cls, parts: PartScores, decision: Decision) -> "ExpectedRates | None":
        if not len(parts.good):
            return None
        good = GoodScores.of(parts.good)
        stopped = good.share_from(decision.pass_below) + _guard_share(parts, decision.pass_below)
        return cls(good.share_from(decision.fail_from), min(stopped, 1.0))

    def sentence(self, folded: InspectionFigures) -> str:
        """With the exact bounds from the same parts."""
        return (
            f"Of new good parts, expect about {self.false_reject_rate:.1%} to be called defective, "
            f"and {self.not_passed_rate:.1%} in all not to pass. The exact 95% bounds, out of "
            f"fold, are {bound(folded.false_reject_rate_upper)} and "
            f"{bound(folded.not_passed_rate_upper)}."
        )
