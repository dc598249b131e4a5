"""Exact steps on two coordinates at once, for a quadratic over a box.

    minimise ½ cᵀKc − yᵀc  subject to  lower ≤ c ≤ upper

Pairs, because with no bias term K is nearly constant at large sigma: one coordinate alone moves
every margin, and the next step undoes it.
"""

import numpy as np

from qcsvm.base.arrays import Matrix, Vector
from qcsvm.compiled.jit import compiled

# A float that is not negative sorts like its bits. With its position written into the lowest
# bits, an argmax becomes an integer maximum, which the compiler turns into SIMD.
_POSITION = (1 << 20) - 1
_FLAT = 1e-14
_STEPS_BETWEEN_CHECKS = 32


@compiled
def box_gap(c: Vector, gradient: Vector, lower: Vector, upper: Vector) -> float:
    total = 0.0
    for k in range(len(c)):
        total += max(gradient[k] * (c[k] - lower[k]), gradient[k] * (c[k] - upper[k]))
    return total


@compiled
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@compiled
def _best_pair(
    a: float, b: float, d: float, g: float, h: float, box: tuple[float, float, float, float]
) -> tuple[float, float]:
    """The minimum of ½(a·s² + 2b·s·t + d·t²) + g·s + h·t over a box around zero."""
    s_low, s_high, t_low, t_high = box
    # Minimise over t with s free; then mend s if it leaves its range, and t once more.
    curvature = max(d - b * b / a, _FLAT * d)
    t = _clip((b * g / a - h) / curvature, t_low, t_high)
    s = -(g + b * t) / a
    if s < s_low or s > s_high:
        s = _clip(s, s_low, s_high)
        t = _clip(-(h + b * s) / d, t_low, t_high)
    return s, t


@compiled
def _moved(value: float, step: float, low: float, high: float) -> float:
    """value + step, landing on a bound exactly."""
    if step <= low - value:
        return low
    return high if step >= high - value else value + step


@compiled
def descend(
    matrix: Matrix,
    c: Vector,
    gradient: Vector,
    lower: Vector,
    upper: Vector,
    target_gap: float,
    most_steps: int,
) -> int:
    """Improve `c` and its gradient in place. Returns the number of steps taken."""
    size = len(c)
    diagonal = np.empty(size)
    # -1 where a coordinate can rise, and +1 where it can fall: the gradient's sign that moves it.
    rise, fall = np.empty(size), np.empty(size)
    for k in range(size):
        diagonal[k] = max(matrix[k, k], 1e-100)
        rise[k] = -1.0 if c[k] < upper[k] else 0.0
        fall[k] = 1.0 if c[k] > lower[k] else 0.0
    i, j, step_i, step_j = 0, 0, 0.0, 0.0
    for steps in range(most_steps + 1):
        row_i, row_j = matrix[i], matrix[j]
        best = 0
        for k in range(size):
            slope = gradient[k] + step_i * row_i[k] + step_j * row_j[k]
            gradient[k] = slope
            violation = np.float64(abs(max(slope * rise[k], slope * fall[k])))
            best = max(best, (violation.view(np.int64) & ~_POSITION) | k)
        if steps == most_steps or best <= _POSITION:
            return steps
        if steps % _STEPS_BETWEEN_CHECKS == 0 and box_gap(c, gradient, lower, upper) <= target_gap:
            return steps
        i = best & _POSITION

        # The partner gains the most once i has made up for its move.
        row_i, inverse, g = matrix[i], 1 / diagonal[i], gradient[i]
        rise[i] = fall[i] = 0.0
        best = 0
        for k in range(size):
            share = row_i[k] * inverse
            slope = gradient[k] - share * g
            violation = max(slope * rise[k], slope * fall[k])
            curvature = max(diagonal[k] - share * row_i[k], _FLAT * diagonal[k])
            gain = np.float64(violation * violation / curvature)
            best = max(best, (gain.view(np.int64) & ~_POSITION) | k)
        j = best & _POSITION if best > _POSITION else i

        low_j, high_j = (0.0, 0.0) if j == i else (lower[j] - c[j], upper[j] - c[j])
        box = (lower[i] - c[i], upper[i] - c[i], low_j, high_j)
        step_i, step_j = _best_pair(diagonal[i], row_i[j], diagonal[j], g, gradient[j], box)
        for k, step in ((i, step_i), (j, step_j)):
            c[k] = _moved(c[k], step, lower[k], upper[k])
            rise[k] = -1.0 if c[k] < upper[k] else 0.0
            fall[k] = 1.0 if c[k] > lower[k] else 0.0
    return most_steps
