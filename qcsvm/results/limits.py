"""Placing the two limits on the score: below one a part passes, and from the other it fails."""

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

# Of n good parts' scores, this factor times √n of the highest are taken for the tail. That is
# enough to fit it, and the share shrinks towards the limits as n grows.
_TAIL_FACTOR = 1.5
# A tail is treated as if it rested on at least this many scores. Allowing exactly for the error of
# a shorter one would put the limits so high that every defect passes.
_MIN_TAIL_DEGREES = 8
# A good part is an outlier this many steps above the median, where a step is the distance from the
# median to the upper quartile. An exponential tail has one score in 2,000 beyond that.
_OUTLIER_STEPS = 10
_MAX_OUTLIER_SHARE = 0.2
_MIN_PARTS_FOR_OUTLIERS = 15
# A limit keeps this relative distance from a known score, which may round differently next time.
CLEARANCE = 1e-6

USUAL_FALSE_REJECT_RATE = 0.02
USUAL_REVIEW_RATE = 0.04

# Before any evidence, the guard is expected to stop this share of good parts.
_PRIOR_GUARD_SHARE = 0.01
# That expectation weighs as much as this many observed parts.
_PRIOR_WEIGHT_IN_PARTS = 100
# This is the largest share of the review rate that the guard may use. A guard that stops more is
# at fault, and the limit must not rise, and let defects pass, to make up for it.
_MAX_GUARD_SHARE_OF_REVIEWS = 0.5


def outliers(good: Vector) -> Mask:
    """Mark the few good parts whose scores lie far above those of all the others."""
    if len(good) < _MIN_PARTS_FOR_OUTLIERS:
        return np.zeros(len(good), bool)
    median, upper, top = np.quantile(good, [0.5, 0.75, 1 - _MAX_OUTLIER_SHARE], method="higher")
    return good > max(median + _OUTLIER_STEPS * (upper - median), top)


@dataclass(frozen=True)
class GoodScores:
    """The distribution of good parts' scores: their ranks, and an exponential tail at the top.

    A new part outscores the r-th highest of n with probability r / (n + 1), whatever the
    distribution. In the tail, ranks are too few and too noisy. There, if the scores above a start
    are exponential, with a mean excess m estimated from d of them, the probability falls from the
    start's by (1 + excess / (d m))⁻ᵈ, which allows for the error of m.
    """

    body: Vector  # These are the sorted scores below the tail, which starts at the last one.
    shares: Vector  # For each of those, this is the share of new parts that score higher.
    mean_excess: float
    degrees: int

    @classmethod
    def of(cls, good: Vector) -> "GoodScores":
        """Fit the distribution to one score for each good part.

        The highest score and any outliers count only by their rank, since they may be defects that
        were labelled good.
        """
        scores, count = np.sort(good), len(good)
        censored = max(int(outliers(good).sum()), 1 if count > 3 else 0)
        size = min(round(_TAIL_FACTOR * math.sqrt(count)) - 1 + censored, count // 2)
        body = scores[: count - size]
        excesses = np.minimum(scores[count - size :], scores[-1 - censored]) - body[-1]
        shares = np.arange(count, size, -1) / (count + 1)
        mean_excess = float(excesses.sum()) / max(size - censored, 1)
        return cls(body, shares, mean_excess, max(size - censored, _MIN_TAIL_DEGREES))

    def limit(self, share: float) -> float:
        """Return the score that this share of new good parts is expected to reach."""
        score = float(np.interp(-share, -self.shares, self.body))
        if share < self.shares[-1]:
            fall = float(self.shares[-1]) / share
            score += self.degrees * self.mean_excess * (fall ** (1 / self.degrees) - 1)
        return score + CLEARANCE * max(abs(score), 1)

    def share_from(self, score: float) -> float:
        """Return the share of new good parts that is expected to reach the score."""
        excess = score - float(self.body[-1])
        if excess <= 0:
            return float(np.interp(score, self.body, self.shares, left=1))
        if not self.mean_excess:
            return 1 - float(self.shares[0])
        return float(
            self.shares[-1] * (1 + excess / (self.degrees * self.mean_excess)) ** -self.degrees
        )


class DecisionRule(Record):
    """The error rates that the limits on the score are placed for, and other rules for verdicts."""

    max_false_reject_rate: Rate | None = None
    """At most this share of good parts should be called defective. Where a limit needs a target
    and none is given, it is 0.02."""
    max_review_rate: Share | None = None
    """At most this further share of good parts should go to review. For learners that score the
    patches of a photo, the default is 0.04."""
    max_escape_rate: Rate | None = None
    """At most this share of defective parts may pass, with 95% confidence."""
    defect_share: Rate | None = None
    """This is the share of parts on the production line that are defective. If it is given, each
    verdict comes with the probability of a defect."""
    review_band: NotNegative = 0
    """A score this near to the threshold, on either side, gets the verdict review."""
    min_defect_length: Positive | None = None
    """Suspect marks shorter than this are ignored. It is in millimetres if data.pixels_per_mm is
    set, and otherwise in pixels."""
    review_unlike: bool = True
    """A photo that is unlike the training photos gets the verdict review."""

    @model_validator(mode="after")
    def _lets_some_pass(self) -> Self:
        reject = self.max_false_reject_rate or USUAL_FALSE_REJECT_RATE
        if reject + (self.max_review_rate or 0) >= 1:
            raise ValueError("max_false_reject_rate and max_review_rate leave no part to pass")
        return self

    def completed(self, needs_targets: bool = False) -> "DecisionRule":
        """Return the rule with default rates in place of those that are needed but not given.

        `needs_targets` says that the model's scores have no natural threshold, so that only a rate
        can place its limits.
        """
        reject, review = self.max_false_reject_rate, self.max_review_rate
        if needs_targets or review is not None:
            reject = reject or USUAL_FALSE_REJECT_RATE
        if needs_targets and reject and review is None:
            review = min(USUAL_REVIEW_RATE, (1 - reject) / 2)
        return self.model_copy(update={"max_false_reject_rate": reject, "max_review_rate": review})


def fit_decision(parts: PartScores, rule: DecisionRule) -> Decision:
    """Place the limits for passing and failing so that they meet the rule's error rates.

    Without any rate, both limits are 0. Without a review rate, they are equal.
    """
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
    """Return `pass_below` and `fail_from` for the given escape, false reject and review rates."""
    good, stopped = GoodScores.of(parts.good), reject + review
    lowest = good.limit(stopped)
    pass_below = good.limit(
        stopped - min(_guard_share(parts, lowest), _MAX_GUARD_SHARE_OF_REVIEWS * review)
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
    """Estimate the share of good parts that pass by their score, but that the guard stops."""
    if parts.objected is None:
        return 0.0
    count = len(parts.good) + int(np.isinf(parts.objected).sum())
    seen = int((parts.objected < pass_below).sum())
    return (seen + _PRIOR_GUARD_SHARE * _PRIOR_WEIGHT_IN_PARTS) / (count + _PRIOR_WEIGHT_IN_PARTS)


@dataclass(frozen=True)
class ExpectedRates:
    """Estimates, not bounds, of the shares of new good parts that will fail, or not pass."""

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
        """Return the estimates in words, beside the exact bounds from the out-of-fold figures."""
        return (
            f"Of new good parts, expect about {self.false_reject_rate:.1%} to be called defective, "
            f"and {self.not_passed_rate:.1%} in all not to pass. The exact 95% bounds, out of "
            f"fold, are {bound(folded.false_reject_rate_upper)} and "
            f"{bound(folded.not_passed_rate_upper)}."
        )
