"""The scorers that have learnt from defects."""

from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, slices
from qcsvm.core.records import Count, Positive, StoredMatrix, StoredVector
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.scorers.base import Scorer, ScorerResult

_TOKENS_A_BLOCK = 1024


class TokenSvm(Scorer):
    """f(x) = Σ cᵢ exp((⟨x, xᵢ⟩ − 1) / σ²), which is the Gaussian kernel on vectors of length 1."""

    kind = "token_svm"
    vectors: StoredMatrix
    weights: StoredVector
    sigma: Positive
    top: Count = 1  # the score is the mean of so many patches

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

    def result(self, grid: PatchGrid) -> ScorerResult:
        return ScorerResult.of_highest(self.values(grid.matrix), self.top)


class PooledSvm(Scorer):
    """signed · (s − centre) + absolute · |s − centre|, for a grid's summary s."""

    kind = "pooled_svm"
    centre: StoredVector
    signed: StoredVector
    absolute: StoredVector

    def result(self, grid: PatchGrid) -> ScorerResult:
        departures = grid.summary.ravel() - self.centre
        score = (self.signed * departures + self.absolute * np.abs(departures)).sum()
        return ScorerResult.of_whole(float(score), grid)
