"""Fitting the probability of a defect to the score, and checking its calibration."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.model.decision import Sigmoid

_NEWTON_STEPS = 100
# A reliability diagram groups the predicted probabilities between these values.
_BIN_EDGES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)


def fit_sigmoid(scores: Vector, is_defective: Mask) -> Sigmoid | None:
    """Fit Platt scaling to scores, or return None if the probability would not rise with them.

    Platt's targets stop short of 0 and 1, so that classes that separate still give a finite slope.
    This is a few lines of Newton's method, because importing a solver would slow every run.
    """
    defects, goods = is_defective.sum(), (~is_defective).sum()
    targets = np.where(is_defective, (defects + 1) / (defects + 2), 1 / (goods + 2))
    centre, spread = scores.mean(), scores.std()
    if not spread:
        return None
    design = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])

    def loss(weights: Vector) -> float:
        odds = design @ weights
        return float((np.logaddexp(0, odds) - targets * odds).sum())

    weights = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = np.exp(-np.logaddexp(0, -design @ weights))
        hessian = design.T * (fitted * (1 - fitted)) @ design
        step = np.linalg.lstsq(hessian, design.T @ (fitted - targets))[0]
        while loss(weights - step) > loss(weights):
            step /= 2
        weights -= step
        if np.abs(step).max() < 1e-10:
            break
    if weights[0] <= 0:
        return None
    slope = float(weights[0] / spread)
    intercept = float(weights[1] - slope * centre)
    return Sigmoid(slope=slope, intercept=intercept, defect_share=float(is_defective.mean()))


@dataclass(frozen=True)
class Bin:
    """A group of examples, with their mean predicted probability and true share of defects."""

    count: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Reliability:
    """How well predicted probabilities hold: the Brier score, and a reliability diagram."""

    brier_score: float
    bins: list[Bin]

    @classmethod
    def of(cls, probabilities: Vector, is_defective: Mask) -> "Reliability":
        places = np.searchsorted(_BIN_EDGES, probabilities)
        bins = [
            Bin(
                int(members.sum()),
                float(probabilities[members].mean()),
                float(is_defective[members].mean()),
            )
            for members in (places == place for place in np.unique(places))
        ]
        return cls(float(((probabilities - is_defective) ** 2).mean()), bins)
