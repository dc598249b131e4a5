"""The predictor that joins a list of scorers into one score and one map."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from qcsvm.anomaly.scorer import Calibrator, Scorer, ScorerResult
from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.learner import Prediction, Predictor
from qcsvm.core.records import Stored
from qcsvm.core.threads import cores_for_this_task, one_blas_thread, ordered_map
from qcsvm.vision.patch_grid import PatchGrid

# A map is blurred by these weights along both axes, because a defect shows in a few patches and
# noise in one. Stored models depend on them, so they must never change.
BLUR = (0.1, 0.8, 0.1)


class Blend(Stored):
    """A weighted sum of the scorers' z-scores, plus a bias."""

    kind = "weighted_sum"
    weights: tuple[float, ...]
    bias: float

    def of(self, z_scores: Array) -> Array:
        """Return the weighted sum of z-scores whose last axis runs over the scorers."""
        return z_scores @ np.array(self.weights) + self.bias


class PatchPredictor(Predictor):
    """The stored anomaly detector, which gives a score and a defect map for each token grid.

    The score is the highest of several weighted sums of its scorers' z-scores, so that no kind of
    fault is averaged away. Its input is `PatchGrids`.
    """

    kind = "patch_predictor"
    has_maps = True
    scorers: Annotated[tuple[Scorer, ...], Field(min_length=1)]
    calibrators: tuple[Calibrator, ...]
    blends: Annotated[tuple[Blend, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _has_one_of_each_for_every_scorer(self) -> Self:
        if {len(self.calibrators), *(len(x.weights) for x in self.blends)} != {len(self.scorers)}:
            raise ValueError("its scorers, calibrators and weights differ in number")
        return self

    @property
    def gives_z_scores(self) -> bool:
        """Whether the score counts deviations of good parts, and so means the same on any product.

        It does not in a model of format 1 or 2, nor with `combine: false`.
        """
        return any(calibrator.is_logarithmic for calibrator in self.calibrators)

    def outputs(self, rows: Any) -> Matrix:
        return self.predict(rows).outputs

    def predict(self, rows: Any) -> Prediction:
        with one_blas_thread:
            grids = map(rows.one, range(len(rows)))
            return prediction_of([self.joined(grid, self._results(grid)) for grid in grids])

    def _results(self, grid: PatchGrid) -> list[ScorerResult]:
        if (cores := cores_for_this_task()) == 1:
            return [scorer.result(grid) for scorer in self.scorers]
        return list(ordered_map(lambda scorer: scorer.result(grid), self.scorers, cores))

    def joined(self, grid: PatchGrid, results: Sequence[ScorerResult]) -> tuple[float, DefectMap]:
        """Combine the results of all the scorers into one photo's score and defect map."""
        score = float(self._blended([each.score for each in results]))
        patches = self._blended([each.patches for each in results])
        scores = _blurred(_blurred(grid.spread(patches, patches.min())).T).T
        # The peak is the photo's score, so a map reaches the threshold exactly when its photo does.
        return score, DefectMap((scores - scores.max()) + np.float32(score))

    def _blended(self, raw: Sequence[Any]) -> Array:
        """Calibrate a raw score or map from each scorer, and return the highest blend of them."""
        z_scores = np.stack(list(map(Calibrator.z_scores, self.calibrators, raw)), axis=-1)
        return highest_of(self.blends, z_scores)


def highest_of(blends: Sequence[Blend], z_scores: Array) -> Array:
    """Return the highest of the blends, for z-scores whose last axis runs over the scorers."""
    return np.max([blend.of(z_scores) for blend in blends], axis=0)


def prediction_of(joined: Sequence[tuple[float, DefectMap]]) -> Prediction:
    """Collect the score and the defect map of each photo into one prediction."""
    scores = np.array([score for score, _ in joined]).reshape(-1, 1)
    return Prediction(scores, tuple(defect_map for _, defect_map in joined))


def _blurred(grid: Array) -> Array:
    """Blur a 2-D map along its first axis, with the three weights of `BLUR`."""
    padded = np.pad(grid, ((1, 1), (0, 0)), "edge")
    return BLUR[0] * padded[:-2] + BLUR[1] * grid + BLUR[2] * padded[2:]
