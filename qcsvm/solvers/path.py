"""Certified SVM fits along rising C, each started from the one before."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np

from qcsvm.base.arrays import Vector
from qcsvm.kernels.gram import Gram
from qcsvm.losses.base import Loss
from qcsvm.losses.certificate import Problem, Solution, certify
from qcsvm.solvers.base import Effort, Start
from qcsvm.solvers.coordinate import solve_hinge
from qcsvm.solvers.interior import solve_interior
from qcsvm.solvers.newton import solve_smooth

Route = Literal["fast", "interior_point"]
Solver = Callable[[Problem, Start | None, Effort], Vector]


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
) -> Iterator[Solution]:
    solver = solver_for(loss, route)
    previous: tuple[float, Solution] | None = None
    for cost in rising_costs:
        problem = Problem(gram, signs, cost * weights, loss)
        start = previous and Start(previous[1].alpha, previous[1].margins, cost / previous[0])
        try:
            alpha = solver(problem, start, effort)
        # A breakdown in one setting is an uncertified fit, not the end of the grid.
        except (np.linalg.LinAlgError, ArithmeticError, ValueError):
            alpha = np.zeros(gram.size)
        solution = certify(problem, alpha)
        previous = (cost, solution) if solution.gap <= effort.tolerance else None
        yield solution
