"""Setting the guard's limits, so that an ordinary photo is seldom sent to review.

`count` is the number of independent photos that the measures are worth.
"""

import numpy as np

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.model.guard.reference import Reference
from qcsvm.model.guard.traits import BANDS, DIRECTIONS, SLOPES

# A limit lies beyond all but this share of the photos, by a margin.
_TAIL = 0.001
_MARGIN = 1.1

# For distance, brightness, contrast and roughness. With few photos the extremes say little, so a
# limit also keeps so many spreads (from the median to the tenth or ninetieth percentile) from the
# median. The distance gets fewer: where parts vary much, more would let a misplaced one through.
_SPREADS = np.array([2.4, 3.5, 3.5, 3.5])
_FEW = 20
# With one photo, the room to leave as a multiple of the median; it shrinks with their number.
_ROOM = np.array([4.0, 1.2, 1.2, 1.2])
# So much may a defect change a photo that is still fit to be judged, as factors. On a plain part,
# what counts is the gray levels that it adds: these are of a strong mark on a tenth of the photo.
_DEFECT_FACTORS = np.array([1.3, 1.6, 1.6])
_DEFECT_LEVELS = np.array([36.0, 12.0, 36.0, 3.0])

# For each departure. Blur gets the least room, since it hides small defects first.
_DEPARTURE_MARGINS = np.array([1.05, 1.1, 1.1, 1.1, 1.1])
_DEPARTURE_SPREADS = np.array([1.6, 2.0, 2.0, 2.5, 2.6])
# A departure is counted in standard deviations, so less than this is always ordinary.
_LEAST_LIMITS = np.array([3.0, 4.5, 5.5, 1.8, 1.7])
# With this many photos, a limit is doubled.
_VERY_FEW = np.array([3, 3, 2, 3, 3])
# A large, soft defect adds this mean squared slope and no fine detail, and so looks like blur.
_DEFECT_SLOPES = 200.0
# Stands for no limit, since a model file holds only finite numbers.
_UNLIMITED = 1e9


def envelope_limits(measures: Matrix, count: float) -> tuple[Vector, Vector]:
    shares = [_TAIL, 0.1, 0.5, 0.9, 1 - _TAIL]
    lowest, lower, median, upper, highest = np.quantile(measures, shares, axis=0)
    spreads = _SPREADS * (1 + _FEW / count)
    below, above = np.hypot(spreads * [median - lower, upper - median], _ROOM * median / count)
    # However wide the spread, a black or blank photo must fall below its limit.
    low = np.minimum(lowest / _MARGIN, np.maximum(median - below, lowest / 2))
    low[0] = 0
    # Thumbnails are rounded to whole levels, which alone can move a measure this much.
    return low, np.maximum(highest * _MARGIN, median + above) + 0.25


def envelope_limits_with_defects(measures: Matrix, count: float) -> tuple[Vector, Vector]:
    """Wide enough for kinds of defect that training has not seen."""
    low, high = envelope_limits(measures, count)
    median = np.median(measures, axis=0)
    most = np.append(0, median[1:] * _DEFECT_FACTORS)
    most = np.maximum(most, _DEFECT_LEVELS + np.append(0, median[1:]))
    return np.minimum(low, np.append(0, median[1:] / _DEFECT_FACTORS)), np.maximum(high, most)


def departure_limits(departures: Matrix, count: float) -> Vector:
    median, upper, highest = np.quantile(departures, [0.5, 0.9, 1 - _TAIL], axis=0)
    by_spread = np.maximum(median + _DEPARTURE_SPREADS * (upper - median), _LEAST_LIMITS)
    return np.maximum(highest * _DEPARTURE_MARGINS, by_spread * (1 + _VERY_FEW / count))


def departure_limits_with_defects(
    blurs: Vector, good_limits: Vector, reference: Reference
) -> Vector:
    """A defect has its own texture and shape, and may hide detail. Only blur is not its doing."""
    limits = np.full(len(good_limits), _UNLIMITED)
    highest = float(np.quantile(blurs, 1 - _TAIL))
    amounts = reference.shape.mean[: len(BANDS) * len(DIRECTIONS)].reshape(len(BANDS), -1)
    softening = np.log1p(_DEFECT_SLOPES / np.exp(2 * amounts[SLOPES].mean())) / 2
    by_defect = good_limits[0] + softening / reference.sharpness.spread.mean()
    limits[0] = max(highest * _MARGIN, by_defect)
    return limits
