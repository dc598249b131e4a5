"""How far to go along a direction in the primal."""

from qcsvm.core.arrays import Vector
from qcsvm.losses.base import Loss

# Armijo's condition: a step must gain this share of what its first slope promises.
_SUFFICIENT_DECREASE = 0.1
_PRECISION = 0.05
_SHORTEST = 1e-12


def step_length(
    loss: Loss, costs: Vector, margins: Vector, step: Vector, change: Vector, slack: float
) -> float:
    """The share to take of a `step` in α, which would alter the margins by `change`.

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
    while high - low > _PRECISION * high and high > _SHORTEST:
        middle = (low + high) / 2
        low, high = (middle, high) if slope(middle) < 0 else (low, middle)
    return low
