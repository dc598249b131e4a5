"""Solving the anomaly detector's SVMs with the paper's solvers, and fitting the pooled SVM."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.anomaly.defaults import SCORING
from qcsvm.anomaly.examples import INNER_FOLDS, PatchExamples
from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import PooledSvm, Scorer
from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.rows import Rows
from qcsvm.svm.kernel_learner import ClassWeight, class_weights
from qcsvm.svm.kernels.formulas import Kernel, Polynomial
from qcsvm.svm.kernels.gram import ExactGram
from qcsvm.svm.kernels.matrices import Matrices
from qcsvm.svm.losses import LOSSES, Loss
from qcsvm.svm.solvers.base import StoppingCriteria
from qcsvm.svm.solvers.path import solve_path

# This duality gap is small enough for a fit that only ranks tokens, or sets a scale.
_ROUGH_TOLERANCE = 1e-2


@dataclass(frozen=True)
class FittedSvm:
    """A trained SVM scorer, with its duality gap and cross-validated scores of training photos."""

    scorer: Scorer
    gap: float
    scores: Vector  # each from a fit without the photo's inner fold


@dataclass(frozen=True)
class SvmProblem:
    """The settings of one SVM, with the methods that solve it for given training examples."""

    kernel: Kernel
    loss: Loss
    cost: float
    class_weight: ClassWeight
    stopping: StoppingCriteria

    def matrix(self, values: Array) -> Matrix:
        """Return the kernel matrix between all rows of `values`, for a fit and its inner fits."""
        gram = Matrices(Rows(values), len(values)).gram(self.kernel)
        return gram.rows(np.arange(len(values)))

    def fit(self, matrix: Matrix, signs: Vector, is_rough: bool = False) -> tuple[Vector, float]:
        """Solve the SVM, and return a signed coefficient for each example and the duality gap.

        `matrix` is the kernel matrix, and `signs` is +1 for a defective example and −1 for a good
        one. A rough fit stops at a looser tolerance.
        """
        stopping = (
            StoppingCriteria(_ROUGH_TOLERANCE, self.stopping.max_iterations)
            if is_rough
            else self.stopping
        )
        gram, weights = ExactGram.of(matrix), class_weights(signs, self.class_weight)
        solution = next(solve_path(gram, signs, weights, self.loss, [self.cost], "fast", stopping))
        return signs * solution.alpha, solution.gap

    def inner_fits(
        self, matrix: Matrix, signs: Vector, folds: Indices
    ) -> Iterator[tuple[int, Vector]]:
        """Yield each inner fold's number, and the coefficients of a rough fit without its rows."""
        for fold in range(INNER_FOLDS):
            coefficients, kept = np.zeros(len(signs)), folds != fold
            if kept.any():
                part = matrix[np.ix_(kept, kept)]
                coefficients[kept] = self.fit(part, signs[kept], is_rough=True)[0]
            yield fold, coefficients


def fit_pooled(
    good: GoodPatches, scored: Indices, class_weight: ClassWeight, stopping: StoppingCriteria
) -> FittedSvm:
    """Fit the SVM that rates a photo as a whole, for defects that spread over the photo.

    It is linear in each pooled statistic's difference from its mean, and in the absolute value of
    that. This is about as accurate as a Gaussian kernel, whose support vectors would take 10 MB and
    more. The photos in `scored` get cross-validated scores.
    """
    examples = good.examples
    others = np.setdiff1d(np.union1d(good.trusted, examples.defective), scored)
    rows = np.concatenate([scored, examples.sample(others, SCORING.pooled_photos - len(scored))])
    values, centre, factor, mean_size = _design(examples, rows)

    problem = SvmProblem(
        kernel=Polynomial(degree=1, offset=0),
        loss=LOSSES["squared_hinge"],
        cost=SCORING.pooled_cost,
        class_weight=class_weight,
        stopping=stopping,
    )
    signs = np.where(examples.is_defective[rows], 1.0, -1.0)
    matrix = values @ values.T + SCORING.pooled_intercept_scale**2
    folds, scores = examples.inner_folds[rows], np.zeros(len(rows))
    for fold, coefficients in problem.inner_fits(matrix, signs, folds):
        scores[folds == fold] = matrix[folds == fold] @ coefficients
    coefficients, gap = problem.fit(matrix, signs)
    signed, absolute = (coefficients @ values).reshape(2, -1)
    constant = SCORING.pooled_intercept_scale**2 * coefficients.sum() - absolute @ mean_size
    svm = PooledSvm(centre=centre, signed=signed * factor, absolute=absolute * factor)
    return FittedSvm(svm, gap, scores[: len(scored)] - constant)


def _design(examples: PatchExamples, rows: Indices) -> tuple[Matrix, Vector, Vector, Vector]:
    """Build the pooled SVM's (photos, features) matrix, and return it with its scaling.

    The features are the standardised statistics, followed by their centred absolute values. The
    scaling is each statistic's mean, its factor, and the mean of its absolute value.
    """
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
