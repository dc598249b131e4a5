"""The standard solvers of the paper's Remark 3: CVXOPT for QPs, and else a barrier method.

An iteration costs the cube of the number of rows, and most rows end at a bound: at α = 0 beyond
their margin and, for the hinge, at α = C inside it. So the dual is solved over a working set, with
the other rows held at their bounds, and violators join until the certificate holds on all rows.
"""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Vector, fixed_sample
from qcsvm.svm.certificate import Problem, Solution, certify
from qcsvm.svm.solvers.barrier import solve_barrier
from qcsvm.svm.solvers.base import StoppingCriteria, WarmStart, largest

# A working set may grow by this share in a round, or by this many rows if that is more. Since a
# round costs the cube of the size, a further small one is cheaper than one that is too large.
_GROWTH = 1 / 3
_LEAST_NEW_ROWS = 300
# A row that has joined this often stays in the working set, so that the sets cannot cycle.
_MOST_JOINS = 2
# The rough fit that chooses the first working set uses at most this many rows.
_LARGEST_SAMPLE = 2000
# A fit tries at most this many working sets, each with at most this many interior-point steps.
_MOST_ROUNDS = 60
_MOST_STEPS = 200
# Pruning must leave room for the gap, so working sets are solved this much more tightly.
_TIGHTER = 1e-3
# A training row is a support vector only if its margin y·f(x) is at most 1. For a row whose margin
# is this close to 1, the next solution may change that, so the row stays in the problem.
_NEAR = 0.1


def solve_interior(
    problem: Problem, start: WarmStart | None, stopping: StoppingCriteria
) -> Solution:
    """Solve the SVM's dual by an interior-point method, on working sets that grow as needed."""
    margins = start.margins if start else _margins_from_a_sample(problem, stopping)
    is_at_upper = _is_well_inside(problem, margins)
    rows = np.sort(largest(_nearness(problem, margins) * ~is_at_upper, problem.gram.capacity))
    joins = np.zeros(problem.gram.size, np.intp)
    for _ in range(min(_MOST_ROUNDS, stopping.max_iterations)):
        solution = certify(problem, _solve_over(problem, rows, is_at_upper, stopping))
        if solution.gap <= stopping.tolerance:
            return _pruned(problem, solution, is_at_upper, stopping)
        margins = solution.margins
        nearness = _nearness(problem, margins)
        is_inside = _is_well_inside(problem, margins)
        kept = rows[(joins[rows] >= _MOST_JOINS) | ((nearness > 0) & ~is_inside)[rows]]
        violations = np.where(is_at_upper, margins - (1 - _NEAR), nearness)
        violations[rows] = 0
        growth = max(int(_GROWTH * len(rows)), _LEAST_NEW_ROWS)
        room = min(growth, problem.gram.capacity - len(kept))
        if not (room and (violations > 0).any()):
            released = np.union1d(rows, np.flatnonzero(is_at_upper))
            if not len(rows) < len(released) <= problem.gram.capacity:
                break
            # The held rows' sum can be so large that its rounding spoils the working set's QP.
            rows, joins[released], is_at_upper[:] = released, _MOST_JOINS, False
            continue
        is_at_upper[rows] = is_inside[rows]
        joining = largest(violations, room)
        rows = np.union1d(kept, joining)
        joins[joining] += 1
        is_at_upper[rows] = False
    return solution


def _nearness(problem: Problem, margins: Vector) -> Vector:
    """Return a value that is positive for each row whose margin is below 1, or just above it."""
    return problem.loss.value(margins - _NEAR)


def _is_well_inside(problem: Problem, margins: Vector) -> Mask:
    """Return a mask of the rows whose α is likely to stay at C. Only the hinge has such rows."""
    return (margins < 1 - _NEAR) & (problem.loss.quadratic_dual == 0)


def _margins_from_a_sample(problem: Problem, stopping: StoppingCriteria) -> Vector:
    """Return the margins of all rows under a rough fit on a sample, to choose a working set."""
    gram = problem.gram
    count = min(max(gram.size // 4, _LEAST_NEW_ROWS), _LARGEST_SAMPLE, gram.capacity)
    if count >= gram.size:
        return np.ones(gram.size)
    weighted = replace(problem, costs=problem.costs * gram.size / count)
    # The sample need not follow validation.seed. It only chooses the first working set, and from
    # any such set the solver goes on until the duality gap over all rows is within tolerance.
    sample = fixed_sample(gram.size, count)
    rough = replace(stopping, tolerance=1.0)
    alpha = _solve_over(weighted, sample, np.zeros(gram.size, bool), rough)
    return certify(weighted, alpha).margins


def _solve_over(
    problem: Problem, rows: Indices, is_at_upper: Mask, stopping: StoppingCriteria
) -> Vector:
    """Return α optimised over `rows`. Each other α is its cost where `is_at_upper`, or else 0."""
    alpha = problem.costs * is_at_upper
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
    problem: Problem, solution: Solution, is_at_upper: Mask, stopping: StoppingCriteria
) -> Solution:
    """Set α to zero for the rows beyond their margin, as far as the fit stays certified.

    An interior-point method never makes an α exactly zero, so without this every row of the working
    set would count as a support vector.
    """
    for beyond in (1e-5, 1e-4, 1e-3, 1e-2):
        is_needed = (problem.loss.value(solution.margins - beyond) > 0) & (solution.alpha > 0)
        if np.count_nonzero(is_needed) in (0, len(solution.support)):
            break
        pruned = certify(problem, solution.alpha * is_needed)
        if pruned.gap > stopping.tolerance:
            rows = np.flatnonzero(is_needed & ~is_at_upper)
            pruned = certify(problem, _solve_over(problem, rows, is_at_upper, stopping))
        if pruned.gap <= stopping.tolerance:
            return pruned
    return solution
