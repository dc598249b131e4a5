"""Exact steps on two coordinates at once, for a quadratic over a box.

    minimise ½ cᵀKc − yᵀc  subject to  lower ≤ c ≤ upper

This is the paper's equation (8), with c for its P. The steps are on pairs because, with no bias
term, K is nearly constant at a large sigma: one coordinate alone moves every margin, and the next
step undoes it.
"""

import numpy as np

from qcsvm.core.arrays import Array, Vector
from qcsvm.core.jit import compiled

# A float that is not negative sorts like its bits. With its position written into the lowest
# bits, an argmax becomes an integer maximum, which the compiler turns into SIMD.
MOST_COORDINATES = 1 << 14
_POSITION = MOST_COORDINATES - 1
_STEPS_BETWEEN_CHECKS = 32


@compiled
def box_gap(c: Vector, gradient: Array, lower: Vector, upper: Vector) -> float:
    """Return the absolute duality gap of a quadratic program within bounds, at the point `c`."""
    total = 0.0
    for k in range(len(c)):
        total += max(gradient[k] * (c[k] - lower[k]), gradient[k] * (c[k] - upper[k]))
    return total


@compiled
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@compiled
def _best_pair(
    a: float,
    b: float,
    d: float,
    g: float,
    h: float,
    box: tuple[float, float, float, float],
    least_curvature: float,
) -> tuple[float, float]:
    """Return the (s, t) that minimises ½(a·s² + 2b·s·t + d·t²) + g·s + h·t within `box`."""
    s_low, s_high, t_low, t_high = box
    # Minimise over t with s free; then clip s if it leaves its range, and t once more.
    curvature = max(d - b * b / a, least_curvature * d)
    t = _clip((b * g / a - h) / curvature, t_low, t_high)
    s = -(g + b * t) / a
    if s < s_low or s > s_high:
        s = _clip(s, s_low, s_high)
        t = _clip(-(h + b * s) / d, t_low, t_high)
    return s, t


@compiled
def _moved(value: float, step: float, low: float, high: float) -> float:
    """Return value + step within the bounds, landing exactly on a bound that the step reaches."""
    if step <= low - value:
        return low
    return high if step >= high - value else value + step


@compiled
def _key(value: float, position: int) -> np.int32:
    """Pack a value and its position into an integer that sorts like the value."""
    return np.int32((np.float32(value).view(np.int32) & ~_POSITION) | position)


@compiled
def descend(
    matrix: Array,
    c: Vector,
    gradient: Array,
    lower: Vector,
    upper: Vector,
    target_gap: float,
    most_steps: int,
) -> int:
    """Minimise by steps on pairs, updating `c` and its gradient, and return the step count.

    The matrix and the gradient are both float64, or both float32 for twice the speed.
    """
    size, real = len(c), matrix.dtype.type
    # A curvature below this share of the diagonal is only rounding error.
    least_curvature = real(40 * np.finfo(matrix.dtype).eps)
    diagonal = np.empty_like(gradient)
    # -1 where a coordinate can rise, and +1 where it can fall: the gradient's sign that moves it.
    rise, fall = np.empty_like(gradient), np.empty_like(gradient)
    for k in range(size):
        diagonal[k] = max(matrix[k, k], 1e-30)
        rise[k] = -1.0 if c[k] < upper[k] else 0.0
        fall[k] = 1.0 if c[k] > lower[k] else 0.0
    i, j, step_i, step_j = 0, 0, 0.0, 0.0
    for steps in range(most_steps + 1):
        along_i, along_j, best = real(step_i), real(step_j), np.int32(0)
        for k in range(size):
            slope = gradient[k] + along_i * matrix[i, k] + along_j * matrix[j, k]
            gradient[k] = slope
            best = max(best, _key(abs(max(slope * rise[k], slope * fall[k])), k))
        if steps == most_steps or best <= _POSITION:
            return steps
        if steps % _STEPS_BETWEEN_CHECKS == 0 and box_gap(c, gradient, lower, upper) <= target_gap:
            return steps
        i = best & _POSITION

        # The partner gains the most once i has made up for its move.
        inverse, g, best = real(1) / diagonal[i], gradient[i], np.int32(0)
        rise[i] = fall[i] = 0.0
        for k in range(size):
            share = matrix[i, k] * inverse
            slope = gradient[k] - share * g
            violation = max(slope * rise[k], slope * fall[k])
            curvature = max(diagonal[k] - share * matrix[i, k], least_curvature * diagonal[k])
            best = max(best, _key(violation * violation / curvature, k))
        j = best & _POSITION if best > _POSITION else i

        low_j, high_j = (0.0, 0.0) if j == i else (lower[j] - c[j], upper[j] - c[j])
        box = (lower[i] - c[i], upper[i] - c[i], low_j, high_j)
        a, b, d = np.float64(diagonal[i]), np.float64(matrix[i, j]), np.float64(diagonal[j])
        step_i, step_j = _best_pair(a, b, d, g, gradient[j], box, least_curvature)
        for k, step in ((i, step_i), (j, step_j)):
            c[k] = _moved(c[k], step, lower[k], upper[k])
            rise[k] = -1.0 if c[k] < upper[k] else 0.0
            fall[k] = 1.0 if c[k] > lower[k] else 0.0
    return most_steps
