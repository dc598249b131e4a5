"""Smooth losses, by Newton's method on the primal over the rows that the loss still bends at."""

from collections.abc import Callable
from functools import partial

import numpy as np

from qcsvm.base.arrays import Indices, Vector
from qcsvm.compiled.cholesky import solve_factored
from qcsvm.kernels.gram import Gram, RoughBlock
from qcsvm.losses.base import Loss
from qcsvm.losses.certificate import Problem
from qcsvm.solvers.base import Effort, Start, factorise_shifted

_MOST_ROWS_FOR_CHOLESKY = 700
_MOST_CG_STEPS = 500
_FORCING = 0.01
_FINEST = 1e-13
# The trace that the preconditioner misses, above which a system takes three steps or more.
_TRACE_WORTH_A_BLOCK = 100
_ROUGHNESS = 0.1
_WIDER = 1.2
_FIRST_SAMPLE = 300
_SAMPLE_GROWTH = 5
_SAMPLE_GAP = 0.05


def solve_smooth(problem: Problem, start: Start | None, effort: Effort) -> Vector:
    size = problem.gram.size
    if start is not None:
        search = _Search(problem, start.alpha, start.margins)
    else:
        # From zero, every row violates its margin. A small sample first tells which ones will.
        search = _Search(problem, np.zeros(size), np.zeros(size))
        order = np.random.default_rng(0).permutation(size)
        count = min(_FIRST_SAMPLE, problem.gram.capacity)
        while 2 * count < size:
            weights = np.zeros(size)
            weights[order[:count]] = size / count
            search.run(weights, _SAMPLE_GAP, min(effort.max_iterations, 10))
            count *= _SAMPLE_GROWTH
    search.run(np.ones(size), effort.aim, effort.max_iterations)
    return search.alpha


class _Search:
    """The primal iterate. Its α may be infeasible on the way, which the primal allows."""

    def __init__(self, problem: Problem, alpha: Vector, margins: Vector) -> None:
        self.problem, self.alpha, self.margins = problem, alpha.copy(), margins.copy()
        self._block: RoughBlock | None = None

    def _margins_of(self, alpha: Vector) -> Vector:
        signs = self.problem.signs
        return signs * self.problem.gram.apply(signs * alpha)

    def run(self, weights: Vector, aim: float, most_iterations: int) -> None:
        loss, costs = self.problem.loss, self.problem.costs * weights
        before, precision = np.inf, aim
        for _ in range(most_iterations):
            pull, bend = (costs * part for part in loss.derivatives(self.margins))
            primal = float(costs @ loss.value(self.margins) + self.alpha @ self.margins / 2)
            rows = np.flatnonzero(bend > 0)
            if len(rows) > self.problem.gram.capacity:
                return
            # Near the optimum, loose steps can carry one row across its margin and back for ever.
            if primal > before * (1 - precision / 4):
                precision = max(precision / 10, _FINEST)
            before, allowed = primal, precision * primal
            step, change = self._newton_step(rows, pull, bend[rows], allowed)
            length = _step_length(loss, costs, self.margins, step, change, allowed / 4)
            self.alpha += length * step
            self.margins += length * change
            if length == 0 or (length == 1 and self._is_within(aim, costs)):
                return

    def _is_within(self, aim: float, costs: Vector) -> bool:
        """Whether the nearest feasible point is good enough, which then becomes the iterate."""
        loss, weighted = self.problem.loss, costs > 0
        alpha = np.zeros_like(costs)
        alpha[weighted] = np.clip(self.alpha[weighted], 0, costs[weighted] * loss.upper)
        alpha[loss.value(self.margins) == 0] = 0
        part = Problem(self.problem.gram, self.problem.signs, costs[weighted], loss)

        def is_good(margins: Vector) -> bool:
            primal, dual = part.objectives(alpha[weighted], margins[weighted])
            return primal - dual <= aim * primal

        if not is_good(self.margins):
            return False
        margins = self.margins + self._margins_of(alpha - self.alpha)
        if not is_good(margins):
            return False
        self.alpha, self.margins = alpha, margins
        return True

    def _rough_product(self, rows: Indices, bend: Vector) -> Callable[[Vector], Vector] | None:
        """Its rounding only bends the direction, since the margins still come from K itself."""
        if product := self._block and self._block.product_on(rows):
            return product
        self._block = None
        if bend @ self.problem.gram.unsketched[rows] > _TRACE_WORTH_A_BLOCK:
            # With the rows that are about to join, one block serves several steps.
            count = min(int(_WIDER * len(rows)), len(self.margins))
            wider = np.union1d(rows, np.argpartition(self.margins, count - 1)[:count])
            self._block = self.problem.gram.rough_block(wider, _ROUGHNESS / bend.max())
        return self._block.product_on(rows) if self._block else None

    def _newton_step(
        self, rows: Indices, pull: Vector, bend: Vector, allowed_gap: float
    ) -> tuple[Vector, Vector]:
        """The step in α and in the margins.

        With W = diag(bend), it solves (I + WQ)·step = pull − α. Outside `rows`, W is zero.
        """
        gram, signs = self.problem.gram, self.problem.signs
        step = pull - self.alpha
        step[rows] = 0
        change = self._margins_of(step)
        # Scaled by W^½ on both sides, the system is symmetric with no eigenvalue below 1.
        root = np.sqrt(bend)
        scaling = signs[rows] * root
        right = (pull[rows] - self.alpha[rows]) / root - root * change[rows]
        if len(rows) <= _MOST_ROWS_FOR_CHOLESKY:
            factor = factorise_shifted(gram.block(rows), 1 / bend)
            coefficients = solve_factored(factor, right / scaling)
            values = gram.times(rows, coefficients)
        else:
            downhill = pull - self.alpha
            fixed_gain, across = downhill @ change, signs[rows] * change[rows]
            downhill = (signs * downhill)[rows]

            def allowed(coefficients: Vector, values: Vector) -> float:
                # The residual is a loss on the step's gain; a larger one stalls the line search.
                gain = fixed_gain + across @ coefficients + downhill @ values
                return max(_FORCING * float(gain), allowed_gap / 2)

            coefficients, values = _conjugate_gradients(
                gram, rows, scaling, right, allowed, self._rough_product(rows, bend)
            )
        step[rows] = signs[rows] * coefficients
        return step, change + signs * values


def _conjugate_gradients(
    gram: Gram,
    rows: Indices,
    scaling: Vector,
    right: Vector,
    allowed: Callable[[Vector, Vector], float],
    rough: Callable[[Vector], Vector] | None,
) -> tuple[Vector, Vector]:
    """Solve (I + SKS)x = right to a squared residual of `allowed`, which is twice the gap that
    it leaves. Returns Sx, and KSx on all rows."""
    precondition = _preconditioner(gram, rows, scaling)
    times, own = (rough, np.arange(len(rows))) if rough else (partial(gram.times, rows), rows)
    solution, values = np.zeros(len(rows)), np.zeros(len(rows) if rough else gram.size)
    residual = right.copy()
    direction = precondition(residual)
    product = residual @ direction
    for _ in range(_MOST_CG_STEPS):
        if not product > 0:
            break
        image = times(scaling * direction)
        bent = direction + scaling * image[own]
        length = product / (direction @ bent)
        solution += length * scaling * direction
        values += length * image
        residual -= length * bent
        if residual @ residual <= allowed(solution, values[own]):
            break
        better = precondition(residual)
        product, previous = residual @ better, product
        direction = better + product / previous * direction
    return solution, gram.times(rows, solution) if rough else values


def _preconditioner(gram: Gram, rows: Indices, scaling: Vector) -> Callable[[Vector], Vector]:
    """The inverse of I + SKS, with K taken as its sketch plus a diagonal (Woodbury's identity)."""
    thin = gram.sketch[rows]
    root = np.sqrt(1 + scaling**2 * gram.unsketched[rows])
    thin *= (scaling / root)[:, None]
    core = factorise_shifted(thin.T @ thin, 1.0)

    def apply(residual: Vector) -> Vector:
        scaled = residual / root
        return (scaled - thin @ solve_factored(core, scaled @ thin)) / root

    return apply


def _step_length(
    loss: Loss, costs: Vector, margins: Vector, step: Vector, change: Vector, slack: float
) -> float:
    """A full step if it gains enough, since only that sets α exactly to zero; else the best."""
    linear, quadratic = step @ margins, step @ change

    def objective(length: float) -> float:
        penalty = costs @ loss.value(margins + length * change)
        return float(penalty + length * linear + length**2 * quadratic / 2)

    def slope(length: float) -> float:
        pull = loss.derivatives(margins + length * change)[0]
        return float(linear + length * quadratic - (costs * pull) @ change)

    before, descent = objective(0), slope(0)
    if objective(1) <= before + 0.1 * min(descent, 0) + slack:
        return 1.0
    if descent >= 0:
        return 0.0
    low, high = 0.0, 1.0
    while high - low > 0.05 * high and high > 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if slope(middle) < 0 else (low, middle)
    return low
