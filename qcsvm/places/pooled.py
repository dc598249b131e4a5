"""A linear SVM on each photo's tokens as a whole, for defects that spread over the photo."""

from dataclasses import dataclass

import numpy as np

from qcsvm.base.arrays import Indices, Vector
from qcsvm.kernels.formulas import Polynomial
from qcsvm.losses import LOSSES
from qcsvm.places.bank import GoodTokens
from qcsvm.places.fitting import Machine
from qcsvm.solvers.base import Effort

MOST_PHOTOS = 3000
_COST = 3.0
# The value of a further column, whose weight is the constant term.
_CONSTANT = 0.3


@dataclass(frozen=True)
class PooledFit:
    weights: Vector  # of a grid's summary; the constant term is left to the blend
    gap: float
    scores: Vector  # of the photos that were asked for, each by a fit without its inner fold


def fit_pooled(good: GoodTokens, scored: Indices, effort: Effort) -> PooledFit:
    examples = good.examples
    others = np.setdiff1d(np.union1d(good.trusted, examples.defective), scored)
    rows = np.concatenate([scored, examples.sample(others, MOST_PHOTOS - len(scored))])
    values = np.array([np.append(examples.grids.one(row).summary, 0) for row in rows], float)
    centre = values.mean(axis=0)
    values -= centre
    deviation = np.sqrt(np.einsum("ij,ij->j", values, values) / len(rows))
    # Rows then have a mean squared norm of about 1, so one cost suits any data.
    factor = 1 / np.maximum(deviation, 1e-4) / np.sqrt(values.shape[1])
    values *= factor
    values[:, -1] = _CONSTANT
    factor[-1] = 0

    machine = Machine(Polynomial(degree=1, offset=0), LOSSES["squared_hinge"], _COST, effort)
    signs, folds = np.where(examples.is_defective[rows], 1.0, -1.0), examples.inner_folds[rows]
    scores = np.zeros(len(rows))
    for fold, coefficients in machine.inner_fits(values, signs, folds):
        scores[folds == fold] = values[folds == fold] @ (coefficients @ values)
    coefficients, gap = machine.fit(values, signs)
    weights = coefficients @ values
    constant = weights[-1] * _CONSTANT - (weights * factor) @ centre
    return PooledFit((weights * factor)[:-1], gap, scores[: len(scored)] - constant)
