"""The primal of a smooth loss, such as the paper's (P^u_ghl), by Newton's method.

Products with K are limited by the speed of memory. So Newton's method runs on a float32 copy of the
rows at or near their margins, and K itself is read once a round, for the duality gap. A further
round takes in any rows that were missed, and corrects what float32 rounded.
"""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Indices, Vector, fixed_sample
from qcsvm.svm.certificate import Problem, Solution, certify
from qcsvm.svm.solvers.base import StoppingCriteria, WarmStart
from qcsvm.svm.solvers.newton import Newton

# A working set has this many rows for each one with a loss, since some more will join them.
_WIDER = 1.2
_SPARE_ROWS = 50
# A copy of K may be wrong by this share of the smallest shift that Newton's system adds to K.
_ERROR_SHARE = 0.1
# A round in float32 that needs this many steps has stalled, and is repeated on the exact K.
_MOST_QUICK_STEPS = 30
# The rough fits that give a starting point begin with this many rows, grow by this factor, and stop
# at this duality gap or after this many steps.
_FIRST_SAMPLE = 300
_SAMPLE_GROWTH = 5
_SAMPLE_GAP = 0.05
_SAMPLE_STEPS = 10


def solve_smooth(problem: Problem, start: WarmStart | None, stopping: StoppingCriteria) -> Solution:
    """Solve the SVM for a differentiable loss, by Newton's method on working sets of rows."""
    alpha, margins = (start.alpha, start.margins) if start else _from_samples(problem, stopping)
    all_rows = np.arange(problem.gram.size)
    steps_left, previous_gap, is_careful = stopping.max_iterations, np.inf, False
    while len(rows := _working_set(problem, alpha, margins, all_rows)) <= problem.gram.capacity:
        most_steps = steps_left if is_careful else min(steps_left, _MOST_QUICK_STEPS)
        found, steps = _run(problem, rows, alpha, margins, stopping.aim, most_steps, is_careful)
        solution, steps_left = certify(problem, found), steps_left - steps
        if solution.gap <= stopping.tolerance or steps_left <= 0:
            return solution
        has_missed_rows = np.delete(problem.loss.value(solution.margins), rows).any()
        has_stalled = solution.gap > previous_gap / 2 or steps == most_steps
        if is_careful and has_stalled and not has_missed_rows:
            return solution
        # A quick round that stalled may have strayed far, so a careful one repeats it.
        if is_careful or not has_stalled:
            alpha, margins = solution.alpha, solution.margins
        is_careful, previous_gap = is_careful or has_stalled, solution.gap
    return certify(problem, alpha)


def _from_samples(problem: Problem, stopping: StoppingCriteria) -> tuple[Vector, Vector]:
    """Return an α and its margins to start from, found by rough fits on growing samples.

    From α = 0, every row is inside its margin. The samples tell which ones will stay there.
    """
    gram, signs = problem.gram, problem.signs
    alpha, margins = np.zeros((2, gram.size))
    count = min(_FIRST_SAMPLE, gram.capacity)
    most_steps = min(_SAMPLE_STEPS, stopping.max_iterations)
    # The samples need not follow validation.seed. They only give a starting point, and from any
    # start the solver goes on until the duality gap over all rows is within tolerance.
    while 2 * count < gram.size:
        weighted = replace(problem, costs=problem.costs * gram.size / count)
        rows = _working_set(problem, alpha, margins, fixed_sample(gram.size, count))
        if len(rows) > gram.capacity:
            break
        alpha, _ = _run(weighted, rows, alpha, margins, _SAMPLE_GAP, most_steps, False)
        margins = signs * gram.apply(signs * alpha)
        count *= _SAMPLE_GROWTH
    return alpha, margins


def _working_set(problem: Problem, alpha: Vector, margins: Vector, among: Indices) -> Indices:
    """Return the rows with a loss or an α, and the nearest others, sorted by their margins."""
    order = among[np.argsort(margins[among], kind="stable")]
    is_chosen = (problem.loss.value(margins[order]) > 0) | (alpha[order] != 0)
    needed = np.count_nonzero(is_chosen)
    spare = min(int(_WIDER * needed) + _SPARE_ROWS, problem.gram.capacity) - needed
    is_chosen[np.flatnonzero(~is_chosen)[: max(spare, 0)]] = True
    return order[is_chosen]


def _run(
    problem: Problem,
    rows: Indices,
    alpha: Vector,
    margins: Vector,
    aim: float,
    most_steps: int,
    is_careful: bool,
) -> tuple[Vector, int]:
    """Run Newton's method on some rows, and return the α of all rows and the number of steps.

    A careful run uses the exact K, and any other run a faster approximation of it.
    """
    curvature = (problem.costs[rows] * problem.loss.derivatives(margins[rows])[1]).max()
    error = 0.0 if is_careful else _ERROR_SHARE / max(curvature, 1e-300)
    newton = Newton(problem, problem.gram.submatrix(rows, error), alpha, margins, is_careful)
    newton.run(aim, most_steps)
    alpha = np.zeros(problem.gram.size)
    alpha[newton.rows] = newton.alpha
    return alpha, newton.steps
