"""An SVM through the paper's solvers, with the fits that score its training photos fairly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.anomaly.examples import INNER_FOLDS, PatchExamples
from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import PooledSvm, Scorer
from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.rows import Rows
from qcsvm.svm.kernels.formulas import Kernel, Polynomial
from qcsvm.svm.kernels.gram import ExactGram
from qcsvm.svm.kernels.matrices import Matrices
from qcsvm.svm.losses import LOSSES, Loss
from qcsvm.svm.solvers.base import StoppingCriteria
from qcsvm.svm.solvers.path import solve_path

# Enough for a fit that only ranks tokens, or sets a scale.
_ROUGH_TOLERANCE = 1e-2

MOST_PHOTOS = 3000
_COST = 2.0
# The value of a further column, whose weight is the constant term.
_CONSTANT = 0.3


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


# An SVM on each photo's tokens as a whole, for defects that spread over the photo.
#
# It is linear in each number's departure from its mean, and in the size of that departure. That is
# about as accurate as a Gaussian kernel, whose support vectors would take 10 MB and more.


def fit_pooled(good: GoodPatches, scored: Indices, stopping: StoppingCriteria) -> FittedSvm:
    examples = good.examples
    others = np.setdiff1d(np.union1d(good.trusted, examples.defective), scored)
    rows = np.concatenate([scored, examples.sample(others, MOST_PHOTOS - len(scored))])
    values, centre, factor, mean_size = _design(examples, rows)

    problem = SvmProblem(Polynomial(degree=1, offset=0), LOSSES["squared_hinge"], _COST, stopping)
    signs, folds = np.where(examples.is_defective[rows], 1.0, -1.0), examples.inner_folds[rows]
    matrix, scores = values @ values.T + _CONSTANT**2, np.zeros(len(rows))
    for fold, coefficients in problem.inner_fits(matrix, signs, folds):
        scores[folds == fold] = matrix[folds == fold] @ coefficients
    coefficients, gap = problem.fit(matrix, signs)
    signed, absolute = (coefficients @ values).reshape(2, -1)
    constant = _CONSTANT**2 * coefficients.sum() - absolute @ mean_size
    svm = PooledSvm(centre=centre, signed=signed * factor, absolute=absolute * factor)
    return FittedSvm(svm, gap, scores[: len(scored)] - constant)


def _design(examples: PatchExamples, rows: Indices) -> tuple[Matrix, Vector, Vector, Vector]:
    """Departures beside their sizes; and the centre, the factor and the mean size that it took."""
    values = np.empty((len(rows), 2, examples.grids.one(rows[0]).summary.size))
    departures, sizes = values[:, 0], values[:, 1]
    for place, row in enumerate(rows):
        departures[place] = examples.grids.one(row).summary.ravel()
    centre = departures.mean(axis=0)
    departures -= centre
    deviation = np.sqrt(np.einsum("ij,ij->j", departures, departures) / len(rows))
    # Departures then have a mean squared norm of about 1, so one cost suits any data.
    factor = 1 / np.maximum(deviation, 1e-4) / np.sqrt(len(centre))
    departures *= factor
    mean_size = np.abs(departures, out=sizes).mean(axis=0)
    sizes -= mean_size
    return values.reshape(len(rows), -1), centre, factor, mean_size
