"""Fitting the probability of a defect, and telling how well it holds."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.model.decision import Sigmoid

_NEWTON_STEPS = 100
_BIN_EDGES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)


def fit_sigmoid(scores: Vector, is_defective: Mask) -> Sigmoid | None:
    """None where the probability would not rise with the score.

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
    count: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Reliability:
    brier_score: float
    bins: list[Bin]

    @classmethod
    def of(cls, probabilities: Vector, is_defective: Mask) -> "Reliability":
        places = np.searchsorted(_BIN_EDGES, probabilities)
        bins = [
            Bin(int(own.sum()), float(probabilities[own].mean()), float(is_defective[own].mean()))
            for own in (places == place for place in np.unique(places))
        ]
        return cls(float(((probabilities - is_defective) ** 2).mean()), bins)
