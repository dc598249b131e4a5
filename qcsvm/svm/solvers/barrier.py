"""The SVM's dual for any loss, by a primal-dual logarithmic barrier method.

It is the solver for convex differentiable problems that the paper's Remark 3 asks for, to solve
(D³_ghl). It serves every other (D^u_ghl) too.
"""

import numpy as np

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.svm.kernels.cholesky import solve_factored
from qcsvm.svm.losses import Loss
from qcsvm.svm.solvers.base import factorise_shifted

# A step goes at most this share of the way to a bound, so that the iterate stays inside.
_TO_BOUNDARY = 0.995


def solve_barrier(
    signed_gram: Matrix, costs: Vector, loss: Loss, gap: float, most_steps: int
) -> Vector:
    """Return the α that solves the dual to the relative `gap`, where Qᵢⱼ = yᵢyⱼKᵢⱼ is given.

    It minimises ½ αᵀQα + Σ cost·ℓ*(−α/cost) − μ·Σ ln(distance to each bound), while μ falls.
    """
    size = len(costs)
    sides = np.array([[1.0], [-1.0]] if np.isfinite(loss.upper) else [[1.0]])
    bounds = np.array([np.zeros(size), costs * loss.upper][: sides.size])
    alpha = np.minimum(costs / 2, 1.0)
    multipliers = np.ones_like(bounds)
    workspace = np.empty_like(signed_gram)

    def separable(point: Vector, mu: float) -> float:
        with np.errstate(over="ignore"):
            barrier = mu * np.log(sides * (point - bounds)).sum()
            return float(costs @ loss.conjugate(point / costs) - barrier)

    for _ in range(most_steps):
        margins = signed_gram @ alpha
        objective = alpha @ margins / 2 + separable(alpha, 0)
        primal = costs @ loss.value(margins) + alpha @ margins / 2
        room = sides * (alpha - bounds)
        complementarity = (room * multipliers).sum()
        if max(primal + objective, complementarity) <= gap * primal:
            break
        slope, curvature = loss.conjugate_derivatives(alpha / costs)
        gradient = margins + slope
        np.copyto(workspace, signed_gram)
        try:
            factor = factorise_shifted(workspace, curvature / costs + (multipliers / room).sum(0))
        except np.linalg.LinAlgError:
            break

        # Mehrotra's rule: the further a step with μ = 0 would get, the more μ may fall.
        trial = sides * solve_factored(factor, -gradient)
        response = -multipliers * (1 + trial / room)
        reached = (room + longest_step(room, trial) * trial) * (
            multipliers + longest_step(multipliers, response) * response
        )
        share = np.clip((reached.sum() / complementarity) ** 2, 0.02, 0.8)
        mu = max(share * complementarity, gap * abs(objective) / 100) / room.size

        descent = (sides * mu / room).sum(axis=0) - gradient
        step = solve_factored(factor, descent)
        length = longest_step(room, sides * step)
        linear, quadratic = step @ margins, step @ signed_gram @ step
        allowed = separable(alpha, mu) + 1e-13 * abs(objective)
        while length > 1e-12 and not (
            separable(alpha + length * step, mu) + length * (linear + length * quadratic / 2)
            <= allowed - 1e-4 * length * (descent @ step)
        ):
            length /= 2
        if length <= 1e-12:
            break
        response = mu / room - multipliers * (1 + sides * step / room)
        alpha = alpha + length * step
        multipliers = multipliers + longest_step(multipliers, response) * response
    return alpha


def longest_step(positive: Matrix, step: Matrix) -> float:
    """Return the largest share of a step, up to 1, that keeps every value above zero."""
    return _TO_BOUNDARY / max(float((-step / positive).max()), _TO_BOUNDARY)
