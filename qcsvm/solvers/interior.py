"""The interior-point route: CVXOPT for the quadratic duals, the barrier solver for the rest.

An iteration costs the cube of the number of rows, and most rows end at α = 0. So the dual is
solved over a chunk of rows, with the others at zero, and violators join until there are none.
"""

from dataclasses import replace

import numpy as np

from qcsvm.base.arrays import Indices, Vector, fixed_sample
from qcsvm.losses.certificate import Problem, Solution, certify
from qcsvm.solvers.barrier import solve_barrier
from qcsvm.solvers.base import Effort, Start, largest

_LEAST_CHUNK = 300
_LARGEST_SAMPLE = 2000
_MOST_CHUNKS = 30
_MOST_STEPS = 200
# Pruning must leave room for the gap, so chunks are solved this much more tightly.
_TIGHTER = 1e-3
_NEAR_MARGIN = 1.1


def solve_interior(problem: Problem, start: Start | None, effort: Effort) -> Vector:
    size = problem.gram.size
    if start is None:
        rows = _likely_rows(problem, effort)
    else:
        rows = np.flatnonzero((start.alpha > 0) | (start.margins < _NEAR_MARGIN))
    alpha = np.zeros(size)
    for _ in range(min(_MOST_CHUNKS, effort.max_iterations)):
        if len(rows) > problem.gram.capacity:
            break
        solution = certify(problem, _solve_chunk(problem, rows, effort))
        alpha = solution.alpha
        if solution.gap <= effort.tolerance:
            return _pruned(problem, solution, effort)
        losses = problem.loss.value(solution.margins - (_NEAR_MARGIN - 1))
        kept = rows[losses[rows] > 0]
        losses[rows] = 0
        room = min(max(len(rows), _LEAST_CHUNK), problem.gram.capacity - len(kept))
        if not (room and losses.any()):
            break
        rows = np.union1d(kept, largest(losses, room))
    return alpha


def _likely_rows(problem: Problem, effort: Effort) -> Indices:
    """Those near or within the margin of a fit on a sample, weighted to stand for all rows."""
    gram = problem.gram
    count = min(max(gram.size // 4, _LEAST_CHUNK), _LARGEST_SAMPLE, gram.capacity)
    sample = fixed_sample(gram.size, count)
    if count == gram.size:
        return sample
    weighted = replace(problem, costs=problem.costs * gram.size / count)
    rough = certify(weighted, _solve_chunk(weighted, sample, replace(effort, tolerance=1.0)))
    losses = problem.loss.value(rough.margins - (_NEAR_MARGIN - 1))
    return np.sort(largest(losses, gram.capacity))


def _solve_chunk(problem: Problem, rows: Indices, effort: Effort) -> Vector:
    signs = problem.signs[rows]
    signed_gram = problem.gram.block(rows)
    signed_gram *= signs
    signed_gram *= signs[:, None]
    solve = solve_barrier
    if problem.loss.quadratic_dual is not None:
        from qcsvm.solvers.quadratic import solve_qp as solve
    alpha = np.zeros(problem.gram.size)
    alpha[rows] = solve(
        signed_gram,
        problem.costs[rows],
        problem.loss,
        effort.tolerance * _TIGHTER,
        min(_MOST_STEPS, effort.max_iterations),
    )
    return alpha


def _pruned(problem: Problem, solution: Solution, effort: Effort) -> Vector:
    """Interior iterates are never exactly zero. Drop the rows that lie beyond their margin, as
    many as the certificate accepts."""
    for beyond in (1e-5, 1e-4, 1e-3, 1e-2):
        is_needed = problem.loss.value(solution.margins - beyond) > 0
        rows = np.flatnonzero(is_needed & (solution.alpha > 0))
        if len(rows) in (0, len(solution.support)):
            break
        pruned = certify(problem, solution.alpha * is_needed)
        if pruned.gap > effort.tolerance:
            pruned = certify(problem, _solve_chunk(problem, rows, effort))
        if pruned.gap <= effort.tolerance:
            return pruned.alpha
    return solution.alpha
