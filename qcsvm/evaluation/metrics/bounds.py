"""Exact one-sided bounds on a rate (Clopper and Pearson)."""

import math

import numpy as np
from scipy.special import bdtr, betaincinv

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
