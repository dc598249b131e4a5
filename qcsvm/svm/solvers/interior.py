"""The interior-point route: CVXOPT for the quadratic duals, the barrier solver for the rest.

An iteration costs the cube of the number of rows, and most rows end at a bound: at α = 0 beyond
their margin and, for the hinge, at α = C inside it. So the dual is solved over a working set, with
the other rows held at their bounds, and violators join until the certificate holds on all rows.
"""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Vector, fixed_sample
from qcsvm.svm.certificate import Problem, Solution, certify
from qcsvm.svm.solvers.barrier import solve_barrier
from qcsvm.svm.solvers.base import Start, StoppingCriteria, largest

_LEAST_NEW_ROWS = 300
_LARGEST_SAMPLE = 2000
_MOST_ROUNDS = 30
_MOST_STEPS = 200
# Pruning must leave room for the gap, so working sets are solved this much more tightly.
_TIGHTER = 1e-3
# A row this near to its margin may change sides.
_NEAR = 0.1


def solve_interior(problem: Problem, start: Start | None, stopping: StoppingCriteria) -> Solution:
    margins = start.margins if start else _margins_from_a_sample(problem, stopping)
    is_full = _is_well_inside(problem, margins)
    rows = np.sort(largest(_nearness(problem, margins) * ~is_full, problem.gram.capacity))
    has_joined = np.zeros(problem.gram.size, bool)
    for _ in range(min(_MOST_ROUNDS, stopping.max_iterations)):
        solution = certify(problem, _solve_over(problem, rows, is_full, stopping))
        if solution.gap <= stopping.tolerance:
            return _pruned(problem, solution, is_full, stopping)
        margins = solution.margins
        # A row that had to join is never held again, so that the working sets cannot cycle.
        nearness = _nearness(problem, margins)
        is_inside = _is_well_inside(problem, margins)
        kept = rows[has_joined[rows] | ((nearness > 0) & ~is_inside)[rows]]
        violations = np.where(is_full, margins - (1 - _NEAR), nearness)
        violations[rows] = 0
        room = min(max(len(rows), _LEAST_NEW_ROWS), problem.gram.capacity - len(kept))
        if not (room and (violations > 0).any()):
            released = np.union1d(rows, np.flatnonzero(is_full))
            if not len(rows) < len(released) <= problem.gram.capacity:
                break
            # The held rows' sum can be so large that its rounding spoils the working set's QP.
            rows, has_joined[released], is_full[:] = released, True, False
            continue
        is_full[rows] = is_inside[rows]
        joining = largest(violations, room)
        rows, has_joined[joining] = np.union1d(kept, joining), True
        is_full[rows] = False
    return solution


def _nearness(problem: Problem, margins: Vector) -> Vector:
    """Above zero for the rows that lie inside their margin, or just beyond it."""
    return problem.loss.value(margins - _NEAR)


def _is_well_inside(problem: Problem, margins: Vector) -> Mask:
    """The rows whose α is likely to stay at its upper bound, which only the hinge's reaches."""
    return (margins < 1 - _NEAR) & (problem.loss.quadratic_dual == 0)


def _margins_from_a_sample(problem: Problem, stopping: StoppingCriteria) -> Vector:
    """Those of a rough fit on a sample, weighted to stand for all rows."""
    gram = problem.gram
    count = min(max(gram.size // 4, _LEAST_NEW_ROWS), _LARGEST_SAMPLE, gram.capacity)
    if count >= gram.size:
        return np.ones(gram.size)
    weighted = replace(problem, costs=problem.costs * gram.size / count)
    sample, rough = fixed_sample(gram.size, count), replace(stopping, tolerance=1.0)
    return certify(
        weighted, _solve_over(weighted, sample, np.zeros(gram.size, bool), rough)
    ).margins


def _solve_over(
    problem: Problem, rows: Indices, is_full: Mask, stopping: StoppingCriteria
) -> Vector:
    """The best α for these rows. Any other's is at its upper bound where `is_full`, or else 0."""
    alpha = problem.costs * is_full
    gap, most_steps = stopping.tolerance * _TIGHTER, min(_MOST_STEPS, stopping.max_iterations)
    if not len(rows):
        return alpha
    if problem.loss.quadratic_dual is None:
        signs, signed_gram = problem.signs[rows], problem.gram.block(rows)
        signed_gram *= signs
        signed_gram *= signs[:, None]
        alpha[rows] = solve_barrier(signed_gram, problem.costs[rows], problem.loss, gap, most_steps)
    else:
        from qcsvm.svm.solvers.quadratic import solve_qp

        alpha[rows] = solve_qp(problem, rows, alpha, gap, most_steps)
    return alpha


def _pruned(
    problem: Problem, solution: Solution, is_full: Mask, stopping: StoppingCriteria
) -> Solution:
    """Interior iterates are never exactly zero. Drop the rows that lie beyond their margin, as
    many as the certificate accepts."""
    for beyond in (1e-5, 1e-4, 1e-3, 1e-2):
        is_needed = (problem.loss.value(solution.margins - beyond) > 0) & (solution.alpha > 0)
        if np.count_nonzero(is_needed) in (0, len(solution.support)):
            break
        pruned = certify(problem, solution.alpha * is_needed)
        if pruned.gap > stopping.tolerance:
            rows = np.flatnonzero(is_needed & ~is_full)
            pruned = certify(problem, _solve_over(problem, rows, is_full, stopping))
        if pruned.gap <= stopping.tolerance:
            return pruned
    return solution
