"""An SVM through the paper's solvers, with the fits that score its training photos fairly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.kernels.formulas import Kernel
from qcsvm.core.kernels.gram import ExactGram
from qcsvm.core.kernels.matrices import Matrices
from qcsvm.core.rows import Rows
from qcsvm.learners.patch.examples import INNER_FOLDS
from qcsvm.learners.solvers.base import StoppingCriteria
from qcsvm.learners.solvers.path import solve_path
from qcsvm.losses.base import Loss
from qcsvm.model.scorers.base import Scorer

# Enough for a fit that only ranks tokens, or sets a scale.
_ROUGH_TOLERANCE = 1e-2


@dataclass(frozen=True)
class FittedSvm:
    scorer: Scorer
    gap: float
    scores: Vector  # of the photos that were asked for, each by a fit without its inner fold


@dataclass(frozen=True)
class SvmProblem:
    kernel: Kernel
    loss: Loss
    cost: float
    stopping: StoppingCriteria

    def matrix(self, values: Array) -> Matrix:
        """K, which a fit and its inner fits share."""
        gram = Matrices(Rows(values), len(values)).gram(self.kernel)
        return gram.rows(np.arange(len(values)))

    def fit(self, matrix: Matrix, signs: Vector, is_rough: bool = False) -> tuple[Vector, float]:
        """A coefficient for each row, and the duality gap."""
        stopping = (
            StoppingCriteria(_ROUGH_TOLERANCE, self.stopping.max_iterations)
            if is_rough
            else self.stopping
        )
        gram, ones = ExactGram.of(matrix), np.ones(len(signs))
        solution = next(solve_path(gram, signs, ones, self.loss, [self.cost], "fast", stopping))
        return signs * solution.alpha, solution.gap

    def inner_fits(
        self, matrix: Matrix, signs: Vector, folds: Indices
    ) -> Iterator[tuple[int, Vector]]:
        """For each inner fold, the coefficients of a fit without its rows."""
        for fold in range(INNER_FOLDS):
            coefficients, kept = np.zeros(len(signs)), folds != fold
            if kept.any():
                part = matrix[np.ix_(kept, kept)]
                coefficients[kept] = self.fit(part, signs[kept], is_rough=True)[0]
            yield fold, coefficients
