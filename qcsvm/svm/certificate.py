"""The problem that every SVM solver is given, and the proof of how well it was solved.

    primal:  minimise  Σ costᵢ·ℓ(yᵢ(Kc)ᵢ) + ½ cᵀKc
    dual:    maximise −Σ costᵢ·ℓ*(−αᵢ/costᵢ) − ½ cᵀKc,  where cᵢ = yᵢαᵢ

No solver grades itself: only `certify` makes a `Solution`.
"""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Vector
from qcsvm.svm.kernels.gram import Gram
from qcsvm.svm.losses import Loss


@dataclass(frozen=True)
class Problem:
    gram: Gram
    signs: Vector  # y
    costs: Vector  # C times the class weight
    loss: Loss

    def feasible(self, alpha: Vector) -> Vector:
        return np.clip(alpha, 0, self.costs * self.loss.upper)

    def objectives(self, alpha: Vector, margins: Vector) -> tuple[float, float]:
        """The primal and the dual value of a feasible α with these margins."""
        half_norm = alpha @ margins / 2
        a = np.minimum(alpha / self.costs, self.loss.upper)
        primal = self.costs @ self.loss.value(margins) + half_norm
        return float(primal), float(-(self.costs @ self.loss.conjugate(a)) - half_norm)


@dataclass(frozen=True)
class Solution:
    alpha: Vector
    margins: Vector
    primal: float
    dual: float

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    @property
    def support(self) -> Indices:
        return np.flatnonzero(self.alpha)


def certify(problem: Problem, alpha: Vector) -> Solution:
    """Recompute both objectives in float64, from the coefficients that are kept."""
    alpha = problem.feasible(np.nan_to_num(alpha, posinf=0.0))
    margins = problem.signs * problem.gram.apply(problem.signs * alpha)
    return Solution(alpha, margins, *problem.objectives(alpha, margins))


def relative_gap(primal: float, dual: float) -> float:
    """The optimum lies between the two, so the primal is within this share of it.

    No objective here is negative, so 1 means that nothing is proved.
    """
    if not (np.isfinite(primal) and np.isfinite(dual)):
        return 1.0
    return float(min(abs(primal - dual) / primal, 1.0) if primal > 0 else primal != dual)


@dataclass(frozen=True)
class LinearSolution:
    weights: Vector
    bias: float
    gap: float
