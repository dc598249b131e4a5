"""Solving the SVM for a rising series of C, with each fit started from an earlier one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

import numpy as np

from qcsvm.core.arrays import Vector
from qcsvm.core.progress import log
from qcsvm.svm.certificate import Problem, Solution, certify
from qcsvm.svm.kernels.gram import Gram
from qcsvm.svm.losses import Loss
from qcsvm.svm.solvers.base import StoppingCriteria, WarmStart
from qcsvm.svm.solvers.coordinate import solve_hinge
from qcsvm.svm.solvers.interior import solve_interior
from qcsvm.svm.solvers.smooth import solve_smooth

Route = Literal["fast", "interior_point"]
Solver = Callable[[Problem, WarmStart | None, StoppingCriteria], Solution]


def solver_for(loss: Loss, route: Route) -> Solver:
    """Return the solver for a loss. Interior points serve any loss that has no faster one."""
    if route == "fast" and loss.quadratic_dual == 0:
        return solve_hinge
    return solve_smooth if route == "fast" and loss.suits_newton else solve_interior


def solve_path(
    gram: Gram,
    signs: Vector,
    weights: Vector,
    loss: Loss,
    rising_costs: Iterable[float],
    route: Route,
    stopping: StoppingCriteria,
    of_another_loss: Mapping[float, Solution] | None = None,
) -> Iterator[Solution]:
    """Yield the SVM's solution, with its duality gap, for each C in rising order.

    Each fit starts from the solution that `of_another_loss` holds for its C, or else from the
    previous one. `weights` holds each row's factor on C.
    """
    solver = solver_for(loss, route)
    previous: tuple[float, Solution] | None = None
    for cost in rising_costs:
        problem = Problem(gram, signs, cost * weights, loss)
        start = previous and WarmStart(previous[1].alpha, previous[1].margins, cost / previous[0])
        if near := (of_another_loss or {}).get(cost):
            start = WarmStart(near.alpha, near.margins, 1.0)
        try:
            # An overflow on the way needs no warning of its own: the certificate decides.
            with np.errstate(all="ignore"):
                solution = solver(problem, start, stopping)
        except np.linalg.LinAlgError as error:
            # Rounding broke one setting, which is no reason to end the whole grid.
            log.warning(
                "An svm at C = %g is not certified, because its solver broke down: %s. A smaller "
                "C, or features of a smaller range, usually help.",
                cost,
                error,
            )
            solution = certify(problem, np.zeros(gram.size))
        previous = (cost, solution) if solution.gap <= stopping.tolerance else None
        yield solution
