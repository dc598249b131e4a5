"""Naming the one main cause for which a photo lies beyond the guard's limits."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Mask, Matrix, Vector
from qcsvm.core.verdicts import Reason, ReasonCode
from qcsvm.vision.guard.appearance import BRIGHTNESS, DISTANCE, MEASURES, WORDS, Envelope

_LESS_SHARP = "less sharp"
# The name of each departure, and what is known of a photo where it is too large. A cover, a smear
# and a missing piece all take detail from a place, so the words name none of them.
_DEPARTURES = (
    ("blur", _LESS_SHARP),
    ("lost detail", "one place lacks its usual detail"),
    ("uneven detail", "one place is duller than the rest"),
    ("texture", "of another texture"),
    ("shape", "of another shape"),
    ("soft edges", _LESS_SHARP),
    ("smoothness", _LESS_SHARP),
)
OF_BLUR, UNEVEN = [0, 5, 6], 2
# The weight, against blur, of the signs that something in the photo has changed.
OTHER_CAUSES = 1.75
# A change of exposure moves the mean level about as far as it moves the cells; a cover, far less.
EXPOSURE_SHARE = 0.6
OTHER_PRODUCT = Reason(
    ReasonCode.OTHER_PRODUCT, "another product, or no part: most of the photo is unfamiliar"
)


@dataclass(frozen=True)
class Comparison:
    """Photos (rows) against limits. Older guards have only the first few departures, or none."""

    measures: Matrix
    envelope: Envelope
    departures: Matrix
    most_departures: Vector
    # Whether the thumbnail correlates with a good one about as well as usual.
    is_alike: Mask | bool = True

    @property
    def is_beyond(self) -> Mask:
        is_departing = ~(self.departures <= self.most_departures)
        return np.c_[self.envelope.is_outside(self.measures), is_departing].any(axis=1)

    @property
    def is_by_exposure(self) -> Mask:
        """Whether it is the exposure that sets the photo apart, should its brightness be odd."""
        shifts = np.abs(self.measures[:, BRIGHTNESS] - self.envelope.medians[BRIGHTNESS])
        return np.asarray(shifts > EXPOSURE_SHARE * self.measures[:, DISTANCE])

    @property
    def blur(self) -> Vector:
        """Above 1 where the photo is too soft, and nothing else accounts for that.

        A missing piece takes edges away too, but blur is even, and moves nothing.
        """
        excesses = np.zeros((len(self.measures), len(_DEPARTURES)))
        excesses[:, : len(self.most_departures)] = self.departures / self.most_departures
        moved = self.measures[:, DISTANCE] / self.envelope.high[DISTANCE]
        otherwise = OTHER_CAUSES * np.maximum(moved, excesses[:, UNEVEN])
        return np.where(self.is_alike, excesses[:, OF_BLUR].max(axis=1) / otherwise.clip(1), 0)

    def reasons(self) -> list[Reason]:
        is_exposure = self.envelope.is_outside(self.measures)[:, BRIGHTNESS] & self.is_by_exposure
        low, high = self.envelope.low[BRIGHTNESS], self.envelope.high[BRIGHTNESS]
        is_blurred, reasons = self.blur > 1, [Reason()] * len(self.measures)
        for row in np.flatnonzero(self.is_beyond).tolist():
            faults = self._faults(row)
            if is_exposure[row]:
                reasons[row] = exposure(self.measures[row, BRIGHTNESS], low, high)
            elif is_blurred[row]:
                *_, figures = max(fault for fault in faults if fault[1] == _LESS_SHARP)
                reasons[row] = Reason(ReasonCode.BLURRED, f"blurred or shaken {figures}")
            else:
                _, words, figures = max(faults)
                text = f"unlike the training photos: {words} {figures}"
                reasons[row] = Reason(ReasonCode.UNLIKE_TRAINING, text)
        return reasons

    def _faults(self, row: int) -> list[tuple[float, str, str]]:
        """Of each measure and departure: how many times its limit it is, words and figures."""
        departures = zip(_DEPARTURES, self.departures[row], self.most_departures, strict=False)
        faults = [
            (value / limit, words, _figures(name, value, limit))
            for (name, words), value, limit in departures
        ]
        for n, value in enumerate(self.measures[row]):
            low, high = self.envelope.low[n], self.envelope.high[n]
            if value < low:
                faults.append(
                    (low / max(value, 1e-9), WORDS[n][0], _figures(MEASURES[n], value, low))
                )
            else:
                words = "of another layout" if n == DISTANCE else WORDS[n][1]
                faults.append((value / high, words, _figures(MEASURES[n], value, high)))
        return faults


def exposure(brightness: float, low: float, high: float) -> Reason:
    words, limit = ("too dark", low) if brightness < low else ("too bright", high)
    return Reason(ReasonCode.EXPOSURE, f"{words} {_figures('brightness', brightness, limit)}")


def _figures(name: str, value: float, limit: float) -> str:
    return f"({name} {value:.1f} against a limit of {limit:.1f})"
