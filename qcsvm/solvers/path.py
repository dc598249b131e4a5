"""Certified SVM fits along rising C, each started from a fit that is near it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

import numpy as np

from qcsvm.base.arrays import Vector
from qcsvm.base.progress import log
from qcsvm.kernels.gram import Gram
from qcsvm.losses.base import Loss
from qcsvm.losses.certificate import Problem, Solution, certify
from qcsvm.solvers.base import Effort, Start
from qcsvm.solvers.coordinate import solve_hinge
from qcsvm.solvers.interior import solve_interior
from qcsvm.solvers.smooth import solve_smooth

Route = Literal["fast", "interior_point"]
Solver = Callable[[Problem, Start | None, Effort], Solution]


def solver_for(loss: Loss, route: Route) -> Solver:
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
    effort: Effort,
    of_another_loss: Mapping[float, Solution] | None = None,
) -> Iterator[Solution]:
    """A fit starts from another loss's at its own cost where one is given, else from the last."""
    solver = solver_for(loss, route)
    previous: tuple[float, Solution] | None = None
    for cost in rising_costs:
        problem = Problem(gram, signs, cost * weights, loss)
        start = previous and Start(previous[1].alpha, previous[1].margins, cost / previous[0])
        if near := (of_another_loss or {}).get(cost):
            start = Start(near.alpha, near.margins, 1.0)
        try:
            # An overflow on the way needs no warning of its own: the certificate decides.
            with np.errstate(all="ignore"):
                solution = solver(problem, start, effort)
        except np.linalg.LinAlgError as error:
            # Rounding broke one setting, which is no reason to end the whole grid.
            log.warning(
                "An svm at C = %g is not certified, because its solver broke down: %s. A smaller "
                "C, or features of a smaller range, usually help.",
                cost,
                error,
            )
            solution = certify(problem, np.zeros(gram.size))
        previous = (cost, solution) if solution.gap <= effort.tolerance else None
        yield solution
