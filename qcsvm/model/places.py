"""The predictor that scores each place of a photo, and the photo by its worst places."""

from functools import cached_property
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, slices
from qcsvm.core.records import Count, Positive, Stored, StoredIntegers, StoredMatrix, StoredVector
from qcsvm.core.threads import one_blas_thread
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.defect_map import DefectMap
from qcsvm.model.predictor import Prediction, Predictor

_TOKENS_A_BLOCK = 1024
# Along the rows and then the columns of a map. A defect shows in a few patches, and noise in one.
BLUR = (0.1, 0.8, 0.1)


def mean_of_highest(values: Array, count: int) -> float:
    return float(np.sort(values)[-count:].mean(dtype=np.float64))


class Bank(Stored):
    """A token's novelty is 1 less its highest cosine with these good tokens."""

    kind = "token_bank"
    tokens: StoredMatrix
    photos: StoredIntegers  # the digest of the photo that each comes from

    @cached_property
    def matrix(self) -> Array:
        return self.tokens.astype(np.float32)

    def novelty(self, tokens: Array, left_out: Indices | slice = slice(0)) -> Array:
        nearest = np.empty(len(tokens), np.float32)
        for block in slices(len(tokens), _TOKENS_A_BLOCK):
            cosines = self.matrix @ tokens[block].T
            cosines[left_out] = -1
            nearest[block] = cosines.max(axis=0)
        return 1 - nearest


class TokenSvm(Stored):
    """f(x) = Σ cᵢ exp((⟨x, xᵢ⟩ − 1) / σ²), which is the Gaussian kernel on vectors of length 1."""

    kind = "token_svm"
    vectors: StoredMatrix
    weights: StoredVector
    sigma: Positive

    @cached_property
    def _matrix(self) -> Array:
        return self.vectors.astype(np.float32)

    def values(self, tokens: Array) -> Array:
        values = np.empty(len(tokens), np.float32)
        for block in slices(len(tokens), _TOKENS_A_BLOCK):
            kernels = tokens[block] @ self._matrix.T
            kernels -= 1
            kernels *= np.float32(self.sigma**-2)
            values[block] = np.exp(kernels, out=kernels) @ self.weights
        return values


class PooledSvm(Stored):
    """signed · (s − centre) + absolute · |s − centre|, for a grid's summary s."""

    kind = "pooled_svm"
    centre: StoredVector
    signed: StoredVector
    absolute: StoredVector

    def value(self, summary: Array) -> float:
        departures = summary.ravel() - self.centre
        return float((self.signed * departures + self.absolute * np.abs(departures)).sum())


class Blend(Stored):
    """max(weights · (novelty, local SVM, pooled SVM) + bias, alarm[0] · novelty + alarm[1])

    The second term rejects what is unlike all good parts, whatever the SVMs make of it.
    """

    kind = "blend"
    weights: tuple[float, float, float]
    bias: float
    alarm: tuple[float, float] | None = None

    def of(self, novelty: Any, local: Any, pooled: Any) -> Any:
        first, second, third = self.weights
        scores = first * novelty + second * local + third * pooled + self.bias
        if self.alarm is None:
            return scores
        return np.maximum(scores, self.alarm[0] * novelty + self.alarm[1])


class PlaceScorer(Predictor):
    """It takes `PatchGrids`."""

    kind = "place_scorer"
    has_maps = True
    bank: Bank
    svm: TokenSvm | None = None
    pooled: PooledSvm | None = None
    top: Count  # a photo's novelty, and its local score, are the means of so many places
    blend: Blend

    def outputs(self, rows: Any) -> Matrix:
        return self.predict(rows).outputs

    def predict(self, rows: Any, novelties: dict[int, Array] | None = None) -> Prediction:
        """Scorers with one bank can share the dearest part: `novelties` are filled in by row."""
        known, results = {} if novelties is None else novelties, []
        with one_blas_thread:
            for row in range(len(rows)):
                grid = rows.one(row)
                known[row], local, pooled = self._parts(grid, known.get(row))
                results.append(self._scored(grid, known[row], local, pooled))
        scores = np.array([score for score, _ in results]).reshape(-1, 1)
        return Prediction(scores, tuple(DefectMap(grid) for _, grid in results))

    def _parts(self, grid: PatchGrid, novelty: Array | None = None) -> tuple[Array, Array, float]:
        tokens = grid.tokens.astype(np.float32)
        pooled = self.pooled.value(grid.summary) if self.pooled else 0.0
        local = self.svm.values(tokens) if self.svm else np.zeros(len(tokens), np.float32)
        return self.bank.novelty(tokens) if novelty is None else novelty, local, pooled

    def _scored(
        self, grid: PatchGrid, novelty: Array, local: Array, pooled: float
    ) -> tuple[float, Array]:
        highest = mean_of_highest(novelty, self.top), mean_of_highest(local, self.top)
        score = float(self.blend.of(*highest, pooled))
        places = self.blend.of(novelty, local, pooled)
        scores = _blurred(_blurred(grid.spread(places, places.min())).T).T
        # The peak is the photo's score, so a map reaches the threshold exactly when its photo does.
        return score, (scores - scores.max()) + np.float32(score)

    def nearest_good_photo(self, rows: Any) -> int:
        """For one photo: the digest of the training photo with the place most like its worst."""
        grid = rows.one(0)
        worst = grid.tokens[self.blend.of(*self._parts(grid)).argmax()].astype(np.float32)
        return int(self.bank.photos[(self.bank.matrix @ worst).argmax()])


def _blurred(grid: Array) -> Array:
    padded = np.pad(grid, ((1, 1), (0, 0)), "edge")
    return BLUR[0] * padded[:-2] + BLUR[1] * grid + BLUR[2] * padded[2:]
