"""The threshold that keeps a rate with 95% confidence, from the scores of parts."""

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.evaluation.metrics.bounds import allowed_misses
from qcsvm.evaluation.metrics.parts import Shots

# A good part is an outlier this many steps (from the median to the upper quartile) above the
# median. That leaves one in 2,000 of an exponential tail.
_OUTLIER_STEPS = 10
_MOST_OUTLIERS = 0.1
_LEAST_PARTS_FOR_OUTLIERS = 20
# Above the rounding by which a score may differ when it is computed again.
_CLEARANCE = 1e-6


def escape_threshold(good: Vector, defective: Vector, rate: float) -> float:
    """At most that share of defective parts scores below it.

    With too few defects to show the rate, it is one that none of them passes.
    """
    if not len(defective):
        return 0.0
    first_caught = np.sort(defective)[max(allowed_misses(len(defective), rate), 0)]
    scores = np.concatenate([good, defective])
    lower = scores[scores < first_caught]
    # Half way down to the next score costs no further false reject, and is safer.
    return float((first_caught + lower.max()) / 2 if len(lower) else first_caught)


def false_reject_threshold(good: Vector, rate: float) -> float:
    """At most that share of good parts reaches it. With too few to show the rate, none does.

    Outliers never raise it: a defect that hides among the good parts would let its like pass.
    """
    place = max(allowed_misses(len(good), rate), int(outliers(good).sum()))
    last_passed = np.sort(good)[-1 - place]
    return float(last_passed + _CLEARANCE * max(abs(last_passed), 1))


def outliers(good: Vector) -> Mask:
    """The few good parts that score far above all the others."""
    if len(good) < _LEAST_PARTS_FOR_OUTLIERS:
        return np.zeros(len(good), bool)
    median, upper, top = np.quantile(good, [0.5, 0.75, 1 - _MOST_OUTLIERS], method="higher")
    return good > max(median + _OUTLIER_STEPS * (upper - median), top)


def threshold_for(
    good: Vector, defective: Vector, escape_rate: float | None, false_reject_rate: float | None
) -> float:
    """Where both rates are asked for, escapes come first if there are defects enough to tell."""
    if not (false_reject_rate and len(good)):
        return escape_threshold(good, defective, escape_rate) if escape_rate else 0.0
    lowest = false_reject_threshold(good, false_reject_rate)
    if not escape_rate or allowed_misses(len(defective), escape_rate) < 0:
        return lowest
    highest = escape_threshold(good, defective, escape_rate)
    return min((lowest + highest) / 2, highest)


def threshold_of_shots(
    shots: Shots,
    scores: Vector,
    is_defective: Mask,
    is_unusable: Mask,
    escape_rate: float | None,
    false_reject_rate: float | None,
) -> float:
    """An unusable photo goes to review whatever its score, so it has no say."""
    is_defective, usable = shots.of_defective_parts(is_defective), ~is_unusable
    good, defective = shots.take(usable).scores(scores[usable], is_defective[usable])
    return threshold_for(good, defective, escape_rate, false_reject_rate)
