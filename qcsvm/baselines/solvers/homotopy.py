"""The lasso's exact path, min ½‖z − Da‖² + λ‖a‖₁ as λ falls, from DᵀD and Dᵀz alone.

scikit-learn's LARS follows the same path, but cannot stop at a residual, and takes its steps in
Python: too slow for one path to every photo.
"""

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector
from qcsvm.core.jit import compiled
from qcsvm.core.row_loops import combine
from qcsvm.svm.kernels.cholesky import solve_factored

# An atom, which is a column of D, counts as spanned by the active atoms if less than this share of
# its squared norm is left.
_DEPENDENT = 1e-11
# Once λ has fallen to this share of its first value, it is taken to be zero.
_END_OF_PATH = 1e-10


@compiled
def _append(factor: Matrix, gram: Matrix, active: Indices, atom: int) -> bool:
    """Extend the active atoms' Cholesky factor by an atom, or return False if they span it."""
    size = len(active)
    column = gram[atom][active]
    for i in range(size):
        value = column[i] = column[i] / factor[i, i]
        row, rest = factor[i, i + 1 : size], column[i + 1 :]
        for k in range(len(rest)):
            rest[k] -= value * row[k]
    pivot = gram[atom, atom] - (column * column).sum()
    if not pivot > _DEPENDENT * gram[atom, atom]:
        return False
    for i in range(size):
        factor[i, size] = column[i]
    factor[size, size] = np.sqrt(pivot)
    return True


@compiled
def _remove(factor: Matrix, size: int, place: int) -> None:
    """Delete a column of a Cholesky factor, and restore the triangle by Givens rotations."""
    for i in range(size):
        for k in range(max(place, i - 1), size - 1):
            factor[i, k] = factor[i, k + 1]
    for i in range(place, size - 1):
        upper, lower = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        norm = np.hypot(upper[0], lower[0])
        cosine, sine = upper[0] / norm, lower[0] / norm
        for k in range(len(upper)):
            upper[k], lower[k] = (
                cosine * upper[k] + sine * lower[k],
                cosine * lower[k] - sine * upper[k],
            )


@compiled
def homotopy(
    gram: Matrix, correlations: Vector, least_weight: float, gain: float, most_atoms: int
) -> tuple[Vector, Vector, float]:
    """Follow the lasso's path as λ falls, and return the weights a, their derivative and λ.

    It stops when λ reaches `least_weight`, or when the squared residual has fallen by `gain`.
    `gram` is DᵀD, `correlations` is Dᵀz, and the derivative is by the fall of λ.
    """
    count = len(correlations)
    # `unexplained` holds the atoms' correlations with the residual.
    code, derivative, unexplained = np.zeros(count), np.zeros(count), correlations.copy()
    entering = np.int64(np.abs(unexplained).argmax())
    weight = first_weight = abs(unexplained[entering])
    factor = np.empty((most_atoms, most_atoms))
    active, signs, size = np.empty(most_atoms, np.intp), np.empty(most_atoms), 0
    is_active, is_spanned = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    for _ in range(20 * most_atoms + 2 * count):
        if weight <= least_weight or gain <= 0:
            break
        if entering >= 0:
            if size < most_atoms and _append(factor, gram, active[:size], entering):
                active[size] = entering
                signs[size] = np.sign(unexplained[entering])
                is_active[entering] = True
                size += 1
            else:
                is_spanned[entering] = True
        direction = solve_factored(factor, signs[:size].copy())
        slopes = combine(gram, active[:size], direction, 0, count)

        length, entering, leaving = weight - least_weight, -1, -1
        for k in range(count):
            if not (is_active[k] or is_spanned[k]):
                for sign in (1.0, -1.0):
                    closing, room = 1 - sign * slopes[k], max(weight - sign * unexplained[k], 0.0)
                    if closing > 1e-10 and room < length * closing:
                        length, entering = room / closing, k
        for place in range(size):
            closing, room = -signs[place] * direction[place], abs(code[active[place]])
            if room < length * closing:
                length, entering, leaving = room / closing, -1, place
        if least_weight == 0 and weight - length < _END_OF_PATH * first_weight:
            length, entering, leaving = weight, -1, -1

        curvature = (signs[:size] * direction).sum()
        gained = curvature * length * (2 * weight - length)
        if gained >= gain:
            length = weight - np.sqrt(max(weight**2 - gain / curvature, 0.0))
            gained, entering, leaving = gain, -1, -1
        gain, weight = gain - gained, weight - length
        derivative[:] = 0
        for place in range(size):
            code[active[place]] += length * direction[place]
            derivative[active[place]] = direction[place]
        for k in range(count):
            unexplained[k] -= length * slopes[k]
        if leaving >= 0:
            code[active[leaving]], is_active[active[leaving]] = 0.0, False
            _remove(factor, size, leaving)
            size -= 1
            for place in range(leaving, size):
                active[place], signs[place] = active[place + 1], signs[place + 1]
            is_spanned[:] = False
        elif entering < 0:
            break
    return code, derivative, weight
