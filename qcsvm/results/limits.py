"""Placing the two limits. A run and `threshold` both do so here."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from qcsvm.core.arrays import Mask, Vector
from qcsvm.core.records import NotNegative, Positive, Rate, Record, Share
from qcsvm.core.text import bound
from qcsvm.model.decision import Decision
from qcsvm.results.bounds import allowed_misses
from qcsvm.results.rates import InspectionFigures
from qcsvm.results.readiness import USUAL_ESCAPE_RATE
from qcsvm.results.shots import PartScores, escape_threshold

# The tail is the highest 1.5 √n of n scores: enough to fit, and ever nearer to the limits.
_TAIL_FACTOR = 1.5
# An exact allowance for a tail of fewer scores would put the limits where every defect passes.
_LEAST_DEGREES = 8
# A good part is an outlier this many steps (from the median to the upper quartile) above the
# median. That leaves one in 2,000 of an exponential tail.
_OUTLIER_STEPS = 10
_MOST_OUTLIERS = 0.2
_LEAST_PARTS_FOR_OUTLIERS = 15
# Above the rounding by which a score may differ when it is computed again.
CLEARANCE = 1e-6

USUAL_FALSE_REJECT_RATE, USUAL_REVIEW_RATE = 0.02, 0.04

# A guard is taken to stop this share of good parts, on evidence worth so many parts.
_USUAL_GUARD_SHARE, _WORTH_IN_PARTS = 0.01, 100
# Of the review rate. A guard that stops more is at fault, and must not let defects pass for it.
_MOST_FOR_THE_GUARD = 0.5


def outliers(good: Vector) -> Mask:
    """The few good parts that score far above all the others."""
    if len(good) < _LEAST_PARTS_FOR_OUTLIERS:
        return np.zeros(len(good), bool)
    median, upper, top = np.quantile(good, [0.5, 0.75, 1 - _MOST_OUTLIERS], method="higher")
    return good > max(median + _OUTLIER_STEPS * (upper - median), top)


@dataclass(frozen=True)
class GoodScores:
    """The distribution of good parts' scores: their ranks, and an exponential tail at the top.

    A new part outscores the r-th highest of n with probability r / (n + 1), whatever the
    distribution. In the tail, ranks are too few and too noisy. There, if the scores above a start
    are exponential, with a mean excess m estimated from d of them, the probability falls from the
    start's by (1 + excess / (d m))⁻ᵈ, which allows for the error of m.
    """

    body: Vector  # rising; the last is the start of the tail
    shares: Vector  # for each of those, the share of new parts above it
    mean_excess: float
    degrees: int

    @classmethod
    def of(cls, good: Vector) -> "GoodScores":
        """Of the highest score and of outliers only the rank counts: they may be hidden defects."""
        scores, count = np.sort(good), len(good)
        censored = max(int(outliers(good).sum()), 1 if count > 3 else 0)
        size = min(round(_TAIL_FACTOR * math.sqrt(count)) - 1 + censored, count // 2)
        body = scores[: count - size]
        excesses = np.minimum(scores[count - size :], scores[-1 - censored]) - body[-1]
        shares = np.arange(count, size, -1) / (count + 1)
        mean_excess = float(excesses.sum()) / max(size - censored, 1)
        return cls(body, shares, mean_excess, max(size - censored, _LEAST_DEGREES))

    def limit(self, share: float) -> float:
        """The score that this share of new good parts is expected to reach."""
        score = float(np.interp(-share, -self.shares, self.body))
        if share < self.shares[-1]:
            fall = float(self.shares[-1]) / share
            score += self.degrees * self.mean_excess * (fall ** (1 / self.degrees) - 1)
        return score + CLEARANCE * max(abs(score), 1)

    def share_from(self, score: float) -> float:
        """The share of new good parts that is expected to reach the score."""
        excess = score - float(self.body[-1])
        if excess <= 0:
            return float(np.interp(score, self.body, self.shares, left=1))
        if not self.mean_excess:
            return 1 - float(self.shares[0])
        return float(
            self.shares[-1] * (1 + excess / (self.degrees * self.mean_excess)) ** -self.degrees
        )


class DecisionRule(Record):
    """How a score becomes a verdict."""

    max_false_reject_rate: Rate | None = None
    """The share of good parts that may be called defective; 0.02 where a target is needed."""
    max_review_rate: Share | None = None
    """The share of good parts that may go to review besides; 0.04 for patch learners."""
    max_escape_rate: Rate | None = None
    """The share of defective parts that may pass, with 95% confidence."""
    defect_share: Rate | None = None
    """The line's true share of defects. With it, each verdict comes with a probability."""
    review_band: NotNegative = 0
    """A score this near to the threshold, on either side, gets the verdict review."""
    min_defect_length: Positive | None = None
    """Shorter marks are ignored: in millimetres with data.pixels_per_mm, and else in pixels."""
    review_unlike: bool = True
    """A photo that is unlike the training photos gets the verdict review."""

    @model_validator(mode="after")
    def _lets_some_pass(self) -> Self:
        reject = self.max_false_reject_rate or USUAL_FALSE_REJECT_RATE
        if reject + (self.max_review_rate or 0) >= 1:
            raise ValueError("max_false_reject_rate and max_review_rate leave no part to pass")
        return self

    def completed(self, needs_targets: bool = False) -> "DecisionRule":
        """With the usual rates for those that are needed, and not given."""
        reject, review = self.max_false_reject_rate, self.max_review_rate
        if needs_targets or review is not None:
            reject = reject or USUAL_FALSE_REJECT_RATE
        if needs_targets and reject and review is None:
            review = min(USUAL_REVIEW_RATE, (1 - reject) / 2)
        return self.model_copy(update={"max_false_reject_rate": reject, "max_review_rate": review})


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
