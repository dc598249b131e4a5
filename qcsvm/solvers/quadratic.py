"""The duals that are quadratic programs, by CVXOPT's interior-point solver."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cvxopt import matrix, solvers, spmatrix

from qcsvm.base.arrays import Matrix, Vector
from qcsvm.compiled.cholesky import solve_factored
from qcsvm.losses.base import Loss
from qcsvm.solvers.base import factorise_shifted


def _view(column: Any) -> Vector:
    return np.asarray(column)[:, 0]


def solve_qp(signed_gram: Matrix, costs: Vector, loss: Loss, gap: float, most_steps: int) -> Vector:
    """Minimise ½ αᵀ(Q + diag(q/cost))α − Σα over 0 ≤ α ≤ cost·upper, where Q = yyᵀ∘K."""
    assert loss.quadratic_dual is not None
    size = len(costs)
    ridge = loss.quadratic_dual / costs
    # The constraints Gα ≤ h are −α ≤ 0 and, where there is an upper bound, α ≤ cost·upper.
    sides = np.array([[-1.0], [1.0]] if np.isfinite(loss.upper) else [[-1.0]])
    constraints = spmatrix(
        np.repeat(sides, size), range(sides.size * size), list(range(size)) * sides.size
    )
    limits = np.concatenate([np.zeros(size), costs * loss.upper][: sides.size])
    workspace = np.empty_like(signed_gram)

    def hessian(x: Any, y: Any, alpha: float = 1.0, beta: float = 0.0) -> None:
        _view(y)[:] = alpha * (signed_gram @ _view(x) + ridge * _view(x)) + beta * _view(y)

    def factor_kkt(scaling: dict[str, Any]) -> Callable[[Any, Any, Any], None]:
        # For a box, GᵀW⁻²G is diagonal, so the whole system is one Cholesky factorisation.
        inverse = _view(scaling["di"]).reshape(sides.size, size).copy()
        np.copyto(workspace, signed_gram)
        try:
            factor = factorise_shifted(workspace, ridge + (inverse**2).sum(axis=0))
        except np.linalg.LinAlgError as error:
            raise ArithmeticError from error  # CVXOPT then returns its last point

        def solve(x: Any, _: Any, z: Any) -> None:
            slack = _view(z).reshape(sides.size, size)
            step = solve_factored(factor, _view(x) + (sides * inverse**2 * slack).sum(axis=0))
            _view(x)[:] = step
            _view(z)[:] = (inverse * (sides * step - slack)).ravel()

        return solve

    options: dict[str, float] = {"show_progress": False, "maxiters": most_steps}
    options |= {"abstol": 0.0, "reltol": gap, "feastol": 1e-8}
    result = solvers.qp(
        hessian,
        matrix(-np.ones(size)),
        constraints,
        matrix(limits),
        kktsolver=factor_kkt,
        options=options,
    )
    # Its status is not consulted: `unknown` also comes with a point, and the certificate decides.
    return _view(result["x"]).copy()
