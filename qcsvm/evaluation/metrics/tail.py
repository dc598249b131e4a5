"""How often a new good part will reach a score, estimated from the scores of known good parts."""

import math
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Mask, Vector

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
