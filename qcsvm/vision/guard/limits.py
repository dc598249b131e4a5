"""The guard's limits: what it makes of a photo's measures, and how they are set.

`count` is the number of independent photos that the measures are worth.
"""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Mask, Matrix, Vector
from qcsvm.core.records import NotNegative, Stored, StoredVector
from qcsvm.core.verdicts import Objection, Reason
from qcsvm.vision.guard.appearance import BRIGHTNESS, CONTRAST, DISTANCE, GRAIN, STEEPNESS, Envelope
from qcsvm.vision.guard.causes import OTHER_PRODUCT, Comparison, exposure
from qcsvm.vision.guard.reference import Shortfall
from qcsvm.vision.guard.traits import PerPhoto

# A limit lies beyond all but this share of the photos, by a margin.
_TAIL, _MARGIN = 0.001, 1.1
_QUANTILES = (np.arange(200) + 0.5) / 200

# For distance, brightness, contrast and roughness. With few photos the extremes say little, so a
# limit also keeps so many spreads (from the median to the tenth or ninetieth percentile) from the
# median. The distance gets fewer: where parts vary much, more would let a misplaced one through.
_SPREADS = np.array([2.8, 3.5, 3.5, 3.5])
_FEW = 20
# With one photo, the room to leave as a multiple of the median; it shrinks with their number.
_ROOM = np.array([4.0, 1.2, 1.2, 1.2])

# For the reference's five departures, and for soft edges. Blur gets the least room, since it hides
# small defects first.
_DEPARTURE_SPREADS = np.array([1.8, 2.6, 2.6, 3.0, 2.8, 3.0])
# A departure is counted in standard deviations, so less than this is always ordinary.
_LEAST_LIMITS = np.array([3.5, 4.5, 5.5, 1.8, 1.7, 4.5])
# With this many photos, a limit is doubled.
_VERY_FEW = np.array([6, 4, 4, 4, 3, 3])
# The least spread of the steepness, and the spread to assume while photos are few.
_STEEPNESS_SPREADS = 0.04, 0.1

# Rounding to 8 bits alone leaves a grain of 1/12, so a photo with no more has been smoothed.
_LEAST_GRAIN = 1.1 / 12
# The departure of such a photo, against a limit of 1.
NO_GRAIN = 3.0
# From this blur, and this factor on the usual brightness, a photo cannot be judged at all.
CLEAR_BLUR, _CLEAR_EXPOSURE = 1.2, 1.6
# A frame is blank below this share of the usual contrast.
BLANK = 1 / 4
# It is washed out where this share of its thumbnail is as light as this.
WASHED_OUT, WHITE = 0.25, 250
# Another product correlates with the training photos less than is usual by so much, and has more
# than this share of its cells changed.
_LOST_LIKENESS, CHANGED = 0.35, 0.5
# A thumbnail's cell has changed if it differs by so many usual distances, and some gray levels.
_CHANGE_DISTANCES, _CHANGE_LEVELS = 1.75, 6.0


@dataclass(frozen=True)
class Evidence(PerPhoto):
    """All that the guard measures of some photos."""

    measures: Matrix
    departures: Matrix  # from the reference
    focus: Matrix
    likeness: Vector  # the thumbnail's highest correlation with a good photo's
    thumbnails: Array
    # Against all training photos, since what resembles a known defect is no other product.
    known_likeness: Vector
    nearest: Array  # the thumbnail of the nearest photo


class Limits(Stored):
    """The limits beside the envelope."""

    kind = "guard_limits"
    steepness: Shortfall
    most_departures: StoredVector
    least_grain: NotNegative
    # Beyond these a photo cannot be judged, whatever its score.
    darkest: float
    brightest: float
    least_likeness: float
    least_change: float

    def objections(self, seen: Evidence, envelope: Envelope) -> list[Objection]:
        softness = self.steepness.measure(seen.focus[:, STEEPNESS])
        smoothness = NO_GRAIN * (seen.focus[:, GRAIN] < self.least_grain)
        departures = np.column_stack([seen.departures, softness, smoothness])
        is_alike = seen.likeness >= self.least_likeness
        found = Comparison(seen.measures, envelope, departures, self.most_departures, is_alike)
        brightness = seen.measures[:, BRIGHTNESS]
        is_extreme = (brightness < self.darkest) | (brightness > self.brightest)
        is_blank = seen.measures[:, CONTRAST] < BLANK * envelope.medians[CONTRAST]
        is_unexposed = is_extreme & (is_blank | found.is_by_exposure)
        is_washed_out = (seen.thumbnails >= WHITE).mean(axis=1) > WASHED_OUT
        shows_nothing = is_unexposed & (is_blank | is_washed_out)
        is_unknown = seen.known_likeness < self.least_likeness
        is_other = found.is_beyond & is_unknown & self._has_changed(seen) & ~shows_nothing
        reasons = found.reasons()
        for row in np.flatnonzero(is_unexposed):
            reasons[row] = exposure(brightness[row], self.darkest, self.brightest)
        for row in np.flatnonzero(is_other):
            reasons[row] = OTHER_PRODUCT
        is_unusable = is_unexposed | is_other | (found.blur > CLEAR_BLUR)
        return [
            Objection(reason, reason if unusable else Reason(), takes_most_regions=True)
            for reason, unusable in zip(reasons, is_unusable, strict=True)
        ]

    def _has_changed(self, seen: Evidence) -> Mask:
        """A cover or a missing piece leaves most cells as they were."""
        differences = np.abs(seen.thumbnails.astype(np.int16) - seen.nearest)
        return np.asarray((differences > self.least_change).mean(axis=1) > CHANGED)


def envelope_of(measures: Matrix, count: float) -> Envelope:
    shares = [_TAIL, 0.1, 0.5, 0.9, 1 - _TAIL]
    lowest, lower, median, upper, highest = np.quantile(measures, shares, axis=0)
    spreads = _SPREADS * (1 + _FEW / count)
    below, above = np.hypot(spreads * [median - lower, upper - median], _ROOM * median / count)
    # However wide the spread, a black or blank photo must fall below its limit.
    low = np.minimum(lowest / _MARGIN, np.maximum(median - below, lowest / 2))
    low[DISTANCE] = 0
    # Thumbnails are rounded to whole levels, which alone can move a measure this much.
    high = np.maximum(highest * _MARGIN, median + above) + 0.25
    return Envelope(low=low, high=high, quantiles=quantiles_of(measures))


def quantiles_of(measures: Matrix) -> Matrix:
    return np.quantile(measures, _QUANTILES, axis=0)


def limits_of(usual: Evidence, envelope: Envelope, count: float, levels: Vector) -> Limits:
    """`levels` is the brightness of all training photos: a known defect is no bad exposure."""
    least, assumed = _STEEPNESS_SPREADS
    steepness = Shortfall.of(usual.focus[:, STEEPNESS], least**2 + assumed**2 / count)
    departures = np.column_stack([usual.departures, steepness.measure(usual.focus[:, STEEPNESS])])
    median, upper, highest = np.quantile(departures, [0.5, 0.9, 1 - _TAIL], axis=0)
    by_spread = np.maximum(median + _DEPARTURE_SPREADS * (upper - median), _LEAST_LIMITS)
    most = np.maximum(highest * _MARGIN, by_spread * (1 + _VERY_FEW / count))
    # Of a camera that smooths its photos, the grain says nothing.
    finest, usual_grain = np.quantile(usual.focus[:, GRAIN], [2 * _TAIL, 0.5])
    has_grain = finest > _LEAST_GRAIN and usual_grain > 2 * _LEAST_GRAIN
    level, lightest = envelope.medians[BRIGHTNESS], levels.max()
    # Bright photos saturate long before they are brighter by a factor.
    saturated = lightest + max((255 - lightest) / 2, 0.05 * lightest)
    return Limits(
        steepness=steepness,
        most_departures=np.append(most, 1.0),
        least_grain=_LEAST_GRAIN if has_grain else 0.0,
        darkest=min(envelope.low[BRIGHTNESS], level / _CLEAR_EXPOSURE, levels.min() / _MARGIN),
        brightest=min(
            max(envelope.high[BRIGHTNESS], level * _CLEAR_EXPOSURE, lightest * _MARGIN), saturated
        ),
        least_likeness=np.median(usual.likeness) - _LOST_LIKENESS,
        least_change=_CHANGE_DISTANCES * envelope.medians[DISTANCE] + _CHANGE_LEVELS,
    )
