"""The interface of a scorer, the calibrator that makes its scores z-scores, and the two SVMs."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, slices
from qcsvm.core.records import Count, Positive, Stored, StoredMatrix, StoredVector
from qcsvm.vision.patch_grid import PatchGrid

# Distances are raised to this floor, since smaller ones are only the rounding of float16 tokens.
# Stored models depend on it, so it must never change.
LEAST_DISTANCE = 1e-3

_TOKENS_PER_BATCH = 1024


@dataclass(frozen=True, eq=False)
class ScorerResult:
    """One scorer's raw score of a photo, and a value for each patch that shows where it arose."""

    score: float
    patches: Array  # a value for each token, on the scale of the score

    @classmethod
    def of_highest(cls, patches: Array, count: int) -> "ScorerResult":
        """Make a result whose score is the mean of the `count` highest patch values."""
        return cls(mean_of_highest(patches, count), patches)

    @classmethod
    def of_whole(cls, score: float, grid: PatchGrid) -> "ScorerResult":
        """Make a result for a score of the whole photo, which gives every patch that value."""
        return cls(score, np.full(len(grid.tokens), score, np.float32))


class Scorer(Stored):
    """A stored method that rates a photo's tokens. A higher score means more likely defective."""

    @abstractmethod
    def result(self, grid: PatchGrid) -> ScorerResult:
        """Score one photo, and each of its patches."""


class Calibrator(Stored):
    """The centre and the spread of good parts' scores, which turn a raw score into a z-score."""

    kind = "calibrator"
    centre: float = 0.0
    spread: Positive = 1.0
    # Distances are skewed, and their logarithms far less so.
    is_logarithmic: bool = False

    def z_scores(self, raw: Any) -> Any:
        """Convert a raw score, or an array of them, to standard deviations above the centre."""
        levels = np.log(np.maximum(raw, LEAST_DISTANCE)) if self.is_logarithmic else raw
        return (levels - self.centre) / self.spread


def mean_of_highest(values: Array, count: int) -> float:
    return float(np.sort(values)[-count:].mean(dtype=np.float64))


@dataclass(frozen=True)
class FittedScorer:
    """A scorer during training, when it can still score a training photo as if it were new."""

    scorer: Scorer
    # Given a training photo's row and grid, this returns its raw score with its own part left out.
    score_as_new: Callable[[int, PatchGrid], float]


class TokenSvm(Scorer):
    """A Gaussian SVM that rates each patch by how much it resembles the known defects.

    A token x gets f(x) = Σ cᵢ exp((⟨x, xᵢ⟩ − 1) / σ²), which is the Gaussian kernel for vectors of
    length 1.
    """

    kind = "token_svm"
    vectors: StoredMatrix  # the support vectors xᵢ, one to a row
    weights: StoredVector  # their coefficients cᵢ
    sigma: Positive
    top: Count = 1  # a photo's score is the mean of this many of its highest patches

    @cached_property
    def _matrix(self) -> Array:
        return self.vectors.astype(np.float32)

    def values(self, tokens: Array) -> Array:
        """Return the SVM's decision value for each row of a (count, width) matrix of tokens."""
        values = np.empty(len(tokens), np.float32)
        for block in slices(len(tokens), _TOKENS_PER_BATCH):
            kernels = tokens[block] @ self._matrix.T
            kernels -= 1
            kernels *= np.float32(self.sigma**-2)
            values[block] = np.exp(kernels, out=kernels) @ self.weights
        return values

    def result(self, grid: PatchGrid) -> ScorerResult:
        return ScorerResult.of_highest(self.values(grid.matrix), self.top)


class PooledSvm(Scorer):
    """An SVM that rates a photo as a whole, by statistics that are pooled over its tokens.

    For the vector s of those statistics, the score is signed · (s − centre) + absolute · |s −
    centre|.
    """

    kind = "pooled_svm"
    centre: StoredVector
    signed: StoredVector
    absolute: StoredVector

    def result(self, grid: PatchGrid) -> ScorerResult:
        departures = grid.summary.ravel() - self.centre
        score = (self.signed * departures + self.absolute * np.abs(departures)).sum()
        return ScorerResult.of_whole(float(score), grid)
