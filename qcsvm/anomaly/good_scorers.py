"""The table of scorers that need only good photos, and the calibrated scores that they give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qcsvm.anomaly.blending import calibrator_of
from qcsvm.anomaly.composition import composition
from qcsvm.anomaly.good_patches import GoodPatches, memory_banks
from qcsvm.anomaly.placed import placed
from qcsvm.anomaly.scorer import Calibrator, FittedScorer, Scorer
from qcsvm.core.arrays import Indices, Matrix

# Each fit, with what its scorers weigh together in two blends: that for a flawed surface, and
# that for a part whose pieces are wrong.
SCORERS: dict[Callable[[GoodPatches, int], list[FittedScorer]], tuple[float, float]] = {
    memory_banks: (2.0, 0.2),
    placed: (0.3, 1.0),
    composition: (0.0, 0.5),
}
_PHOTOS_TO_CALIBRATE = 60


@dataclass(frozen=True)
class GoodScorers:
    good: GoodPatches
    fitted: list[FittedScorer]
    weights: Matrix  # a row for the surface and one for the pieces; a column for each scorer
    _raw: dict[int, list[float]] = field(default_factory=dict)

    @classmethod
    def fit(cls, good: GoodPatches, top: int) -> "GoodScorers":
        fitted, weights = [], []
        for fit, own_weights in SCORERS.items():
            fitted += (own := fit(good, top))
            weights += [np.divide(own_weights, len(own))] * len(own)
        return cls(good, fitted, np.transpose(weights))

    @property
    def scorers(self) -> tuple[Scorer, ...]:
        return tuple(each.scorer for each in self.fitted)

    @cached_property
    def calibration_rows(self) -> Indices:
        return self.good.examples.sample(self.good.trusted, _PHOTOS_TO_CALIBRATE)

    @cached_property
    def calibrators(self) -> tuple[Calibrator, ...]:
        columns = self._raw_scores(self.calibration_rows).T
        return tuple(calibrator_of(column, is_logarithmic=True) for column in columns)

    def deviations(self, rows: Indices) -> Matrix:
        """Of training photos, each scored with its own part left out; a column for each scorer."""
        columns = self._raw_scores(rows).T
        return np.column_stack(list(map(Calibrator.deviations, self.calibrators, columns)))

    def _raw_scores(self, rows: Indices) -> Matrix:
        for row in set(rows.tolist()) - self._raw.keys():
            grid = self.good.examples.grids.one(row)
            self._raw[row] = [each.score_as_new(row, grid) for each in self.fitted]
        return np.array([self._raw[row] for row in rows.tolist()])
