"""The SVM's primal and dual problems, and the proof of how well they were solved (section 2).

    (P_gen), equation (3):  minimise  Σ costᵢ·ℓ(yᵢ(Kc)ᵢ) + ½ cᵀKc
    (D_gen), equation (4):  maximise −Σ costᵢ·ℓ*(−αᵢ/costᵢ) − ½ PᵀKP,  where Pᵢ = yᵢαᵢ

By Theorem 3 (ii), the optimal c is the optimal P, so one vector α gives a point of both problems.
It is unique if K is positive definite (Remarks 1 and 2). Duplicate photos make K singular, and
then only the function f is unique.

No solver grades itself: only `certify` makes a `Solution`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qcsvm.core.arrays import Indices, Vector

# These import numba, which a model that needs only `relative_gap` to predict should not wait for.
if TYPE_CHECKING:
    from qcsvm.svm.kernels.gram import Gram
    from qcsvm.svm.losses import Loss


@dataclass(frozen=True)
class Problem:
    """One SVM training problem: the Gram matrix K, the labels, the costs and the loss."""

    gram: "Gram"
    signs: Vector  # the label y of each training row, +1 or −1
    costs: Vector  # for each training row, C times its class weight
    loss: "Loss"

    def feasible(self, alpha: Vector) -> Vector:
        """Return the nearest α that meets the dual's bounds, which for the hinge are [0, C]."""
        return np.clip(alpha, 0, self.costs * self.loss.upper)

    def objectives(self, alpha: Vector, margins: Vector) -> tuple[float, float]:
        """Return the values of (P_gen) and (D_gen) at a feasible α, given its margins y·Kc."""
        half_norm = alpha @ margins / 2
        a = np.minimum(alpha / self.costs, self.loss.upper)
        primal = self.costs @ self.loss.value(margins) + half_norm
        return float(primal), float(-(self.costs @ self.loss.conjugate(a)) - half_norm)


@dataclass(frozen=True)
class Solution:
    """A feasible α, the margin y·f(x) of each training row, and both objective values."""

    alpha: Vector
    margins: Vector
    primal: float
    dual: float

    @property
    def gap(self) -> float:
        """The relative duality gap, which is 0 at the optimum."""
        return relative_gap(self.primal, self.dual)

    @property
    def support(self) -> Indices:
        """The positions of the support vectors, which are the rows whose α is not zero."""
        return np.flatnonzero(self.alpha)


def certify(problem: Problem, alpha: Vector) -> Solution:
    """Make a solver's α feasible, and compute its margins and both objectives anew in float64.

    The primal point is c = P = y·α, as in Theorem 3 (ii).
    """
    alpha = problem.feasible(np.nan_to_num(alpha, posinf=0.0))
    margins = problem.signs * problem.gram.apply(problem.signs * alpha)
    return Solution(alpha, margins, *problem.objectives(alpha, margins))


def relative_gap(primal: float, dual: float) -> float:
    """Return (primal − dual) / primal, which bounds the primal's relative excess over the optimum.

    By weak duality (Theorem 1), the optimum lies between the two values. No optimum here is
    negative, so the result is capped at 1, which proves nothing.
    """
    if not (np.isfinite(primal) and np.isfinite(dual)):
        return 1.0
    return float(min(abs(primal - dual) / primal, 1.0) if primal > 0 else primal != dual)


@dataclass(frozen=True)
class LinearSolution:
    """Fitted weights and a bias, with their relative duality gap.

    There is a weight for each feature, or in a kernel model for each training row.
    """

    weights: Vector
    bias: float
    gap: float
