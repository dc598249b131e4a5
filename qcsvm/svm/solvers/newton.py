"""Newton's method on the primal of a smooth loss, over a working set of rows.

With Q = yyᵀ∘K, the margins are m = Qα, and the primal is Σ costᵢ·ℓ(mᵢ) + ½αᵀQα. At its minimum,
α = −cost·ℓ'(m), which is condition (i) of the paper's Theorem 3. A step takes ℓ' to be linear
around some margins z, and solves that equation:

    (I + WQ)·step = residual,  where  W = diag(cost·ℓ''(z)),
                                      residual = −cost·ℓ'(z) − W·(m − z) − α.

A row is *active* where W is above zero, which for a hinge means inside its margin. Any other
row's step is its residual, which takes its α to zero. That leaves a symmetric system for the
active rows alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Indices, Vector
from qcsvm.svm.certificate import Problem
from qcsvm.svm.kernels.cholesky import solve_factored
from qcsvm.svm.kernels.submatrices import Submatrix
from qcsvm.svm.losses import Loss
from qcsvm.svm.solvers.base import factorise_shifted
from qcsvm.svm.solvers.conjugate_gradients import conjugate_gradients, nystrom_preconditioner

# Above this many active rows, conjugate gradients are faster than a Cholesky factorisation.
_MOST_ROWS_FOR_CHOLESKY = 250
# After a stall, the factorisation's accuracy is worth its time up to this many rows.
_MOST_ROWS_FOR_CAREFUL_CHOLESKY = 1000
# This many full steps are tried before a line search takes over.
_UNDAMPED_STEPS = 12
# Conjugate gradients may leave an error of this share of what the step gains.
_FORCING = 0.01
_FINEST_PRECISION = 1e-13
# The logistic loss's curvature never reaches zero, but its inverse must stay a number.
_LEAST_CURVATURE = 1e-60

# Armijo's condition: a step must gain this share of what its first slope promises.
_SUFFICIENT_DECREASE = 0.1
# The line search finds a step's length to this relative precision.
_LENGTH_PRECISION = 0.05
_SHORTEST_STEP = 1e-12


@dataclass(frozen=True)
class _Step:
    """One step of Newton's method, as the changes that it makes on the working set."""

    alpha: Vector  # the change in α
    margins: Vector  # the change that it makes to the margins
    # What the margins would further change by, had the system been solved exactly for this α.
    unsolved: Vector


class Newton:
    """Newton's method for a smooth SVM loss, on the rows of `submatrix`. Others keep α = 0.

    On the way α may leave its bounds, which the primal allows. With `is_careful`, every step has a
    line search, and factorisations are preferred to conjugate gradients.
    """

    def __init__(
        self,
        problem: Problem,
        submatrix: Submatrix,
        alpha: Vector,
        margins: Vector,
        is_careful: bool,
    ) -> None:
        self._submatrix, self.rows, self._is_careful = submatrix, submatrix.rows, is_careful
        self._part = replace(
            problem, signs=problem.signs[self.rows], costs=problem.costs[self.rows]
        )
        self.alpha, self.margins = alpha[self.rows], margins[self.rows]
        self.steps = 0

    def run(self, aim: float, most_steps: int) -> None:
        """Step until the relative duality gap is `aim` or less."""
        # A dense loss has no active rows to find, and its curvature vanishes after a wild step.
        may_overshoot = not (self._is_careful or self._part.loss.is_dense)
        if not (may_overshoot and self._run_undamped(aim, min(_UNDAMPED_STEPS, most_steps))):
            self._run_damped(aim, most_steps)

    def _run_undamped(self, aim: float, most_steps: int) -> bool:
        """Take full Newton steps, and return whether they reached the duality gap `aim`.

        They usually find the active rows soonest, but need not converge. At a large C, active rows
        lie so close to their margins that the error of conjugate gradients would decide their side.
        So z leaves that error out, and the sign of α decides instead.
        """
        around, least_primal = self.margins, np.inf
        while self.steps < most_steps:
            least_primal = min(least_primal, self._primal())
            step = self._step(around, aim * least_primal)
            self._advance(step, 1.0)
            if self._project_if_within(aim):
                return True
            around = self.margins + step.unsolved
        return False

    def _run_damped(self, aim: float, most_steps: int) -> None:
        """Take Newton steps with a line search, which converge from any start."""
        loss, costs = self._part.loss, self._part.costs
        previous, precision = np.inf, aim
        while self.steps < most_steps:
            primal = self._primal()
            # Near the optimum, loose steps can carry one row across its margin and back for ever.
            if primal > previous * (1 - precision / 4):
                precision = max(precision / 10, _FINEST_PRECISION)
            previous, allowed_gap = primal, precision * primal
            step = self._step(self.margins, allowed_gap / 2)
            length = step_length(
                loss, costs, self.margins, step.alpha, step.margins, allowed_gap / 4
            )
            self._advance(step, length)
            if length == 0 or (length == 1 and self._project_if_within(aim)):
                return

    def _primal(self) -> float:
        losses = self._part.loss.value(self.margins)
        return float(self._part.costs @ losses + self.alpha @ self.margins / 2)

    def _advance(self, step: _Step, length: float) -> None:
        self.alpha = self.alpha + length * step.alpha
        self.margins = self.margins + length * step.margins
        self.steps += 1

    def _step(self, around: Vector, allowed_error: float) -> _Step:
        """Return the Newton step with the loss's slope linearised at the margins `around`."""
        gram, signs, costs = self._part.gram, self._part.signs, self._part.costs
        negative_slopes, curvatures = self._part.loss.derivatives(around)
        residual = costs * (negative_slopes - curvatures * (self.margins - around)) - self.alpha
        is_active = costs * curvatures > _LEAST_CURVATURE
        active, inactive_step = np.flatnonzero(is_active), np.where(is_active, 0.0, residual)
        change = self._exact_change(inactive_step)

        # The active rows' system, in c = y·step: (K + W⁻¹)·c = y·(W⁻¹·residual − change).
        shift = 1 / (costs * curvatures)[active]
        c, unsolved = np.zeros((2, len(signs)))
        most = _MOST_ROWS_FOR_CAREFUL_CHOLESKY if self._is_careful else _MOST_ROWS_FOR_CHOLESKY
        if len(active) <= most:
            factor = factorise_shifted(gram.block(self.rows[active]), shift)
            right = signs[active] * (shift * residual[active] - change[active])
            c[active] = solve_factored(factor, right)
            change += self._exact_change(signs * c)
        else:
            c[active], unsolved[active] = self._solve_iteratively(
                active, shift, residual, change, allowed_error
            )
            change += signs * self._submatrix.times(c)
        return _Step(inactive_step + signs * c, change, signs * unsolved)

    def _solve_iteratively(
        self, active: Indices, shift: Vector, residual: Vector, change: Vector, allowed_error: float
    ) -> tuple[Vector, Vector]:
        """Solve the active rows' system by conjugate gradients, and return c and its residual."""
        signs = self._part.signs[active]
        own_residual, own_change = signs * residual[active], signs * change[active]
        right, inactive_gain = shift * own_residual - own_change, residual @ change

        def is_enough(c: Vector, unsolved: Vector) -> bool:
            # The gain is residualᵀ·Q·step, the primal's rate of descent along the step.
            kernel_times_c = right - unsolved - shift * c
            gain = inactive_gain + own_change @ c + own_residual @ kernel_times_c
            # What is unsolved adds half of this error to the duality gap.
            error = unsolved @ (unsolved / shift)
            return bool(error <= max(_FORCING * float(gain), allowed_error))

        precondition = nystrom_preconditioner(self._part.gram, self.rows[active], shift)
        times = self._submatrix.product_on(active)
        return conjugate_gradients(times, shift, precondition, right, is_enough)

    def _exact_change(self, step: Vector) -> Vector:
        """Return the change Q·step in the margins, from exact rows of K for the rows that move."""
        signs, moved = self._part.signs, np.flatnonzero(step)
        values = self._part.gram.times(self.rows[moved], (signs * step)[moved])
        return signs * values[self.rows]

    def _project_if_within(self, aim: float) -> bool:
        """Move to the nearest feasible α if its duality gap is within `aim`, and say if it was."""
        alpha = self._part.feasible(self.alpha) * (self._part.loss.value(self.margins) > 0)

        def is_good(margins: Vector) -> bool:
            primal, dual = self._part.objectives(alpha, margins)
            return primal - dual <= aim * primal

        # The present margins give a first answer without a product.
        if not is_good(self.margins):
            return False
        margins = self.margins + self._exact_change(alpha - self.alpha)
        if not is_good(margins):
            return False
        self.alpha, self.margins = alpha, margins
        return True


def step_length(
    loss: Loss, costs: Vector, margins: Vector, step: Vector, change: Vector, slack: float
) -> float:
    """Return how much to take of a `step` in α, which in full alters the margins by `change`.

    It is 1 if that gains enough, give or take `slack`, since only a full step sets an α exactly to
    zero. Otherwise it is the minimum along the line, found by bisection.
    """
    # The norm's term, ½‖f‖², grows by length·linear + ½·length²·quadratic.
    linear, quadratic = step @ margins, step @ change

    def objective(length: float) -> float:
        penalty = costs @ loss.value(margins + length * change)
        return float(penalty + length * linear + length**2 * quadratic / 2)

    def slope(length: float) -> float:
        negative_slopes = loss.derivatives(margins + length * change)[0]
        return float(linear + length * quadratic - (costs * negative_slopes) @ change)

    first_slope = slope(0)
    if objective(1) <= objective(0) + _SUFFICIENT_DECREASE * min(first_slope, 0) + slack:
        return 1.0
    if first_slope >= 0:
        return 0.0
    low, high = 0.0, 1.0
    while high - low > _LENGTH_PRECISION * high and high > _SHORTEST_STEP:
        middle = (low + high) / 2
        low, high = (middle, high) if slope(middle) < 0 else (low, middle)
    return low
