"""The hinge's dual, by pair steps within working sets."""

import numpy as np

from qcsvm.base.arrays import Indices, Matrix, Vector
from qcsvm.compiled.cholesky import slide
from qcsvm.compiled.pairs import box_gap, descend
from qcsvm.compiled.rows import combine
from qcsvm.losses.certificate import Problem
from qcsvm.solvers.base import Effort, Start, factorise_shifted, largest

_NEW_ROWS = 128
_MOST_FREE_ROWS = 4000
# A working set is solved until this share of the whole problem's gap is left.
_INNER_SHARE = 0.02
_INNER_ROUNDS = 12


def solve_hinge(problem: Problem, start: Start | None, effort: Effort) -> Vector:
    """α, from a search in the signed coefficients c = y·α, whose gradient is Kc − y."""
    gram, signs = problem.gram, problem.signs
    lower, upper = np.minimum(signs * problem.costs, 0), np.maximum(signs * problem.costs, 0)
    c, gradient = np.zeros(gram.size), -signs
    if start is not None:
        # Scaled with the cost, the rows at their bound stay there, out of the working set.
        alpha = start.alpha * start.growth
        is_bound = alpha >= problem.costs * (1 - 1e-12)
        c = signs * np.where(is_bound, problem.costs, alpha)
        gradient = signs * (start.growth * start.margins - 1)
        if not is_bound.any():
            c, gradient = signs * start.alpha, signs * (start.margins - 1)

    for _ in range(effort.max_iterations):
        gap = box_gap(c, gradient, lower, upper)
        dual = float(c @ (signs - gradient) / 2)
        if gap <= effort.aim * dual or np.count_nonzero(c) > gram.capacity:
            break
        rows = _working_set(c, gradient, lower, upper, gram.capacity)
        part, slopes = c[rows], gradient[rows]
        inner_gap = box_gap(part, slopes, lower[rows], upper[rows])
        target = max(_INNER_SHARE * min(inner_gap, abs(dual) or np.inf), effort.aim * dual / 2)
        _solve_block(
            gram.block(rows), part, slopes, lower[rows], upper[rows], min(target, inner_gap / 2)
        )
        moved = np.flatnonzero(part != c[rows])
        if not len(moved):
            break
        gradient += gram.times(rows[moved], (part - c[rows])[moved])
        c[rows] = part
    return signs * c


def _working_set(
    c: Vector, gradient: Vector, lower: Vector, upper: Vector, capacity: int
) -> Indices:
    """The free rows, and the worst violators of each direction.

    Each direction, because at large sigma the worst violators all pull one way, and the rows
    that could balance them would be missing.
    """
    is_free = (c > lower) & (c < upper)
    free = largest(is_free * (np.abs(gradient) + 1e-300), min(_MOST_FREE_ROWS, capacity))
    count = max(_NEW_ROWS, len(free) // 3, len(c) // 100)
    chosen = [free]
    for pull, at_bound in ((-gradient, c <= lower), (gradient, c >= upper)):
        # Rows that are nearly violators also serve as partners.
        candidates = np.flatnonzero(at_bound)
        if len(candidates) > count:
            candidates = candidates[np.argpartition(-pull[candidates], count)[:count]]
        chosen.append(candidates)
    return np.sort(np.concatenate(chosen))


def _solve_block(
    matrix: Matrix, c: Vector, gradient: Vector, lower: Vector, upper: Vector, target: float
) -> None:
    """Pair steps find which rows are free; where they crawl, a Newton step finishes those."""
    size = len(c)
    for _ in range(_INNER_ROUNDS):
        # About as much work as the factorisation that would follow.
        steps = 4 * size + size * size // 200
        if descend(matrix, c, gradient, lower, upper, target, steps) < steps:
            return
        _newton_on_free_rows(matrix, c, gradient, lower, upper)


def _newton_on_free_rows(
    matrix: Matrix, c: Vector, gradient: Vector, lower: Vector, upper: Vector
) -> None:
    """Head for the minimum over the free rows, pinning each row that meets a bound on the way."""
    free = np.flatnonzero((c > lower) & (c < upper))
    if not len(free):
        return
    try:
        factor = factorise_shifted(matrix[free].take(free, axis=1), 0.0)
    except np.linalg.LinAlgError:
        return
    point = slide(factor, c[free], gradient[free], lower[free], upper[free], 16 + len(free) // 8)
    step = point - c[free]
    change = combine(matrix, free, step, 0, len(c))
    if step @ (gradient[free] + change[free] / 2) < 0:
        c[free] = point
        gradient += change
