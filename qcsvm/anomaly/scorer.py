"""What a scorer is, and how its raw score is put on the scale that all share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, slices
from qcsvm.core.records import Count, Positive, Stored, StoredMatrix, StoredVector
from qcsvm.vision.patch_grid import PatchGrid

# Tokens are stored in float16, so smaller distances are rounding.
LEAST_DISTANCE = 1e-3

_TOKENS_A_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class ScorerResult:
    score: float
    patches: Array  # the map: a value for each token, on the scale of the score

    @classmethod
    def of_highest(cls, patches: Array, count: int) -> "ScorerResult":
        return cls(mean_of_highest(patches, count), patches)

    @classmethod
    def of_whole(cls, score: float, grid: PatchGrid) -> "ScorerResult":
        return cls(score, np.full(len(grid.tokens), score, np.float32))


class Scorer(Stored):
    """Its `kind` is its name. A higher score is more suspect."""

    @abstractmethod
    def result(self, grid: PatchGrid) -> ScorerResult: ...


class Calibrator(Stored):
    """From a raw score to robust deviations of good parts that the scorer was not trained on."""

    kind = "calibrator"
    centre: float = 0.0
    spread: Positive = 1.0
    # Distances are skewed, and their logarithms far less so.
    is_logarithmic: bool = False

    def deviations(self, raw: Any) -> Any:
        levels = np.log(np.maximum(raw, LEAST_DISTANCE)) if self.is_logarithmic else raw
        return (levels - self.centre) / self.spread


def mean_of_highest(values: Array, count: int) -> float:
    return float(np.sort(values)[-count:].mean(dtype=np.float64))


@dataclass(frozen=True)
class FittedScorer:
    scorer: Scorer
    # The raw score of a training photo, by its row and grid, without the help of its own group.
    score_as_new: Callable[[int, PatchGrid], float]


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
