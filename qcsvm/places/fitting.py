"""An SVM through the paper's solvers, with the fits that score its training photos fairly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.base.arrays import Array, Indices, Matrix, Vector
from qcsvm.data.rows import Rows
from qcsvm.kernels.formulas import Kernel
from qcsvm.kernels.gram import ExactGram
from qcsvm.kernels.matrices import Matrices
from qcsvm.losses.base import Loss
from qcsvm.places.examples import INNER_FOLDS
from qcsvm.solvers.base import Effort
from qcsvm.solvers.path import solve_path

# Enough for a fit that only ranks tokens, or sets a scale.
_ROUGH_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Machine:
    kernel: Kernel
    loss: Loss
    cost: float
    effort: Effort

    def matrix(self, values: Array) -> Matrix:
        """K, which a fit and its inner fits share."""
        gram = Matrices(Rows(values), len(values)).gram(self.kernel)
        return gram.rows(np.arange(len(values)))

    def fit(self, matrix: Matrix, signs: Vector, is_rough: bool = False) -> tuple[Vector, float]:
        """A coefficient for each row, and the duality gap."""
        effort = Effort(_ROUGH_TOLERANCE, self.effort.max_iterations) if is_rough else self.effort
        gram, ones = ExactGram.of(matrix), np.ones(len(signs))
        solution = next(solve_path(gram, signs, ones, self.loss, [self.cost], "fast", effort))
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
