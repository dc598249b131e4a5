"""An SVM on each photo's tokens as a whole, for defects that spread over the photo.

It is linear in each number's departure from its mean, and in the size of that departure. That is
about as accurate as a Gaussian kernel, whose support vectors would take 10 MB and more.
"""

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector
from qcsvm.core.kernels.formulas import Polynomial
from qcsvm.learners.patch.examples import PatchExamples
from qcsvm.learners.patch.fitting import FittedSvm, SvmProblem
from qcsvm.learners.patch.good import GoodPatches
from qcsvm.learners.solvers.base import StoppingCriteria
from qcsvm.losses import LOSSES
from qcsvm.model.scorers.svms import PooledSvm

MOST_PHOTOS = 3000
_COST = 2.0
# The value of a further column, whose weight is the constant term.
_CONSTANT = 0.3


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
