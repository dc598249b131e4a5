"""Exact one-sided bounds on a rate (Clopper and Pearson), and the threshold that they allow."""

import math

import numpy as np
from scipy.special import bdtr, betaincinv

from qcsvm.base.arrays import Mask, Vector

CONFIDENCE = 0.95


def upper_bound(misses: int, count: int) -> float:
    """The rate above which so few misses would be seen less than once in twenty times."""
    return 1.0 if misses >= count else float(betaincinv(misses + 1, count - misses, CONFIDENCE))


def parts_needed(misses: int, rate: float) -> int:
    """The fewest parts among which that many misses still show a rate of at most `rate`."""
    low, high = misses, math.ceil((2 * misses + 10) / rate)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if upper_bound(misses, middle) <= rate else (middle, high)
    return high


def allowed_misses(count: int, rate: float) -> int:
    """The most misses among `count` parts that still show the rate; -1 if not even none does."""
    return int((bdtr(np.arange(count), count, rate) <= 1 - CONFIDENCE).sum()) - 1


def threshold_for(scores: Vector, is_defective: Mask, rate: float) -> float:
    """A threshold below which, with 95% confidence, at most that share of defects scores.

    With too few defects to show the rate, it is one that none of them passes.
    """
    defects = np.sort(scores[is_defective])
    if not len(defects):
        return 0.0
    first_caught = defects[max(allowed_misses(len(defects), rate), 0)]
    lower = scores[scores < first_caught]
    # Half way down to the next score costs no further false reject, and is safer.
    return float((first_caught + lower.max()) / 2 if len(lower) else first_caught)
