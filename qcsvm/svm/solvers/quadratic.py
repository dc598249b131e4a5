"""The paper's quadratic duals, (D_hl) and (D²_ghl), by CVXOPT's interior-point solver."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from qcsvm.core.arrays import Indices, Vector
from qcsvm.core.errors import ConfigError
from qcsvm.core.row_loops import symmetric_times
from qcsvm.svm.certificate import Problem
from qcsvm.svm.kernels.cholesky import solve_factored
from qcsvm.svm.solvers.base import factorise_shifted
from qcsvm.svm.solvers.conjugate_gradients import (
    LinearMap,
    conjugate_gradients,
    nystrom_preconditioner,
)

# Above this many rows, the squared hinge's linear systems are solved by conjugate gradients.
_MOST_ROWS_FOR_CHOLESKY = 1000
# Conjugate gradients may leave a residual of this share of the right-hand side.
_RESIDUAL_SHARE = 1e-7
_MOST_CONJUGATE_STEPS = 80


def _import_cvxopt() -> ModuleType:
    try:
        import cvxopt
        import cvxopt.solvers
    except ImportError as error:
        raise ConfigError(
            f"solver: interior_point needs CVXOPT, which cannot be imported ({error}).\n"
            "It has no wheel for Windows on ARM or for the newest Python. Set solver: fast, which "
            'reaches the same optimum, or build it in a checkout of qcsvm: pip install ".[cvxopt]"'
        ) from error
    return cvxopt


def _run_cvxopt(*arguments: Any, **options: Any) -> dict[str, Any]:
    """Call `cvxopt.solvers.qp`, and raise numpy's `LinAlgError` if it breaks down.

    Its status is ignored, because even `unknown` comes with a point, which the duality gap judges.
    """
    try:
        return _import_cvxopt().solvers.qp(*arguments, **options)
    except (ArithmeticError, ValueError) as error:
        # Later it returns its last point, but a singular system at iteration 0 is "Rank(A) < p".
        # "domain error" is the root of a slack that was rounded to below zero.
        if isinstance(error, ValueError) and not str(error).startswith(("Rank(", "domain error")):
            raise
        raise np.linalg.LinAlgError(f"CVXOPT met a singular system ({error})") from error


def _view(column: Any) -> Vector:
    """Return a numpy view of a CVXOPT column vector."""
    return np.asarray(column)[:, 0]


class _Hessian:
    """The dual's Hessian Q + diag(q/cost) over some rows, where Qᵢⱼ = yᵢyⱼKᵢⱼ."""

    def __init__(self, problem: Problem, rows: Indices) -> None:
        assert problem.loss.quadratic_dual is not None
        self._gram, self._rows, self._signs = problem.gram, rows, problem.signs[rows]
        self._ridge = problem.loss.quadratic_dual / problem.costs[rows]
        self._kernel = problem.gram.block(rows)
        # A ridge keeps the systems well conditioned, however near to a bound the iterate comes.
        self._is_iterative = len(rows) > _MOST_ROWS_FOR_CHOLESKY and self._ridge.min() > 0

    def _kernel_times(self, x: Vector) -> Vector:
        return symmetric_times(self._kernel, np.arange(len(x)), x)

    def times(self, x: Vector) -> Vector:
        return self._signs * self._kernel_times(self._signs * x) + self._ridge * x

    def solver(self, diagonal: Vector) -> LinearMap:
        """Return a function that solves linear systems with the Hessian plus diag(diagonal)."""
        shift = self._ridge + diagonal
        solve = self._iterative(shift) if self._is_iterative else self._direct(shift)
        return lambda right: self._signs * solve(self._signs * right)

    def _direct(self, shift: Vector) -> LinearMap:
        factor = factorise_shifted(self._kernel.copy(), shift)
        return lambda right: solve_factored(factor, right)

    def _iterative(self, shift: Vector) -> LinearMap:
        precondition = nystrom_preconditioner(self._gram, self._rows, shift)

        def solve(right: Vector) -> Vector:
            allowed, steps = _RESIDUAL_SHARE**2 * right @ (right / shift), 0

            def is_enough(_: Vector, residual: Vector) -> bool:
                nonlocal steps
                # If a system takes too many steps, later ones are factorised, which is faster.
                steps += 1
                self._is_iterative &= steps < _MOST_CONJUGATE_STEPS
                return bool(residual @ (residual / shift) <= allowed)

            return conjugate_gradients(self._kernel_times, shift, precondition, right, is_enough)[0]

        return solve


def solve_qp(problem: Problem, rows: Indices, held: Vector, gap: float, most_steps: int) -> Vector:
    """Return the α of some rows that solves the dual, with the other rows' α fixed at `held`.

    It minimises ½ αᵀ(Q + diag(q/cost))α − Σα within 0 ≤ α ≤ cost·upper, where Qᵢⱼ = yᵢyⱼKᵢⱼ. That
    is (D_hl) of section 3.1 for q = 0, and (D²_ghl) of section 3.2 for q = ½. `held` must be zero
    at `rows`.
    """
    cvxopt, loss, size = _import_cvxopt(), problem.loss, len(rows)
    hessian = _Hessian(problem, rows)
    linear = (problem.signs * problem.gram.apply(problem.signs * held))[rows] - 1
    # The constraints Gα ≤ h are −α ≤ 0 and, where there is an upper bound, α ≤ cost·upper.
    sides = np.array([[-1.0], [1.0]] if np.isfinite(loss.upper) else [[-1.0]])
    constraints = cvxopt.spmatrix(
        np.repeat(sides, size), range(sides.size * size), list(range(size)) * sides.size
    )
    limits = np.concatenate([np.zeros(size), problem.costs[rows] * loss.upper][: sides.size])

    def multiply(x: Any, y: Any, alpha: float = 1.0, beta: float = 0.0) -> None:
        _view(y)[:] = alpha * hessian.times(_view(x)) + beta * _view(y)

    def factor_kkt(scaling: dict[str, Any]) -> Callable[[Any, Any, Any], None]:
        # For a box, GᵀW⁻²G is diagonal, so the KKT system reduces to one with the Hessian.
        inverse = _view(scaling["di"]).reshape(sides.size, size).copy()
        try:
            solve_reduced = hessian.solver((inverse**2).sum(axis=0))
        except np.linalg.LinAlgError as error:
            raise ArithmeticError from error  # which is how CVXOPT expects to hear of it

        def solve(x: Any, _: Any, z: Any) -> None:
            slack = _view(z).reshape(sides.size, size)
            step = solve_reduced(_view(x) + (sides * inverse**2 * slack).sum(axis=0))
            _view(x)[:] = step
            _view(z)[:] = (inverse * (sides * step - slack)).ravel()

        return solve

    options = {"show_progress": False, "maxiters": most_steps, "reltol": gap, "feastol": 1e-8}
    # Where the held rows leave an objective near zero, no relative gap can be reached.
    options["abstol"] = gap * float(held.sum()) / 2
    linear_term, bounds = cvxopt.matrix(linear), cvxopt.matrix(limits)
    found = _run_cvxopt(
        multiply, linear_term, constraints, bounds, kktsolver=factor_kkt, options=options
    )
    return _view(found["x"]).copy()
