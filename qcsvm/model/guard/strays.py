"""Finding the training photos that would stretch the guard's limits until anything passes."""

import math

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Matrix, Vector
from qcsvm.model.guard.limits import Evidence

# Shares of the usual brightness, contrast and roughness, below which a frame shows nothing.
_EMPTY = np.array([1 / 5, 1 / 8, 1 / 5])
# Blurred: so many standard deviations below the usual sharpness, and by so much in its logarithm.
_BLUR_SPREADS, _LEAST_BLUR = 9.0, 0.3
# More blurred photos than this share are another kind of part.
_MOST_BLURRED = 0.1
# Ordinary photos lie up to 8 spreads above the median, and other products mostly 20 or more.
_STRAY_SPREADS = 12.0
# Of the four measures and the five departures, since that of a few photos may be small by chance.
_LEAST_SPREADS = np.array([2, 2, 2, 1, 1, 1, 1, 0.3, 0.3])
_MOST_STRAYS = 0.01


def are_empty(appearances: Matrix, usual: Matrix) -> Mask:
    """Black, white or blank, however many of them are alike."""
    return np.asarray((appearances < _EMPTY * np.median(usual, axis=0)).any(axis=1))


def are_blurred(sharpness: Vector) -> Mask:
    lower, median, upper = np.quantile(sharpness, [0.25, 0.5, 0.75])
    is_blurred = sharpness < median - max(_BLUR_SPREADS * (upper - lower) / 1.35, _LEAST_BLUR)
    return is_blurred & (is_blurred.mean() <= _MOST_BLURRED)


def far_from_all(usual: Evidence) -> Indices:
    """A few at most, since many photos that differ in one way are a variety of the part."""
    measures = np.hstack([usual.measures, usual.departures])
    median, upper = np.quantile(measures, [0.5, 0.9], axis=0)
    excess = ((measures - median) / np.maximum(upper - median, _LEAST_SPREADS)).max(axis=1)
    worst = np.argsort(-excess, kind="stable")[: math.ceil(_MOST_STRAYS * len(measures))]
    return worst[excess[worst] > _STRAY_SPREADS]
