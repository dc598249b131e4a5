"""The Cholesky factorisation and its uses. Unlike scipy's wrapper, it releases Python's GIL."""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.jit import compiled

_INTEGER = ctypes.POINTER(ctypes.c_int)
_potrf = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _INTEGER, ctypes.c_void_p, _INTEGER, _INTEGER)(
    get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
)


def factorise(matrix: Matrix) -> Matrix:
    """Overwrite a matrix's upper triangle with its Cholesky factor U, where UᵀU is the matrix."""
    assert matrix.flags.c_contiguous and matrix.dtype == np.float64
    size, status = ctypes.c_int(len(matrix)), ctypes.c_int()
    if len(matrix):
        _potrf(b"L", size, matrix.ctypes.data, size, status)
    if status.value:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return matrix


@compiled
def solve_factored(factor: Matrix, right: Vector) -> Vector:
    """Solve UᵀU·x = right, where U is the upper triangle of the top left corner of `factor`."""
    x = right.copy()
    size = len(x)
    for i in range(size):
        value = x[i] = x[i] / factor[i, i]
        if value != 0:
            row, rest = factor[i, i + 1 : size], x[i + 1 :]
            for k in range(len(rest)):
                rest[k] -= value * row[k]
    for i in range(size - 1, -1, -1):
        row, rest = factor[i, i + 1 : size], x[i + 1 :]
        total = 0.0
        for k in range(len(rest)):
            total += row[k] * rest[k]
        x[i] = (x[i] - total) / factor[i, i]
    return x


@compiled
def newton_within_box(
    factor: Matrix, start: Vector, gradient: Vector, lower: Vector, upper: Vector, most_fixed: int
) -> Vector:
    """Return a better point for a quadratic within bounds, given its Hessian's Cholesky factor.

    It follows Newton's step until a coordinate meets a bound, fixes it there, and turns to the
    minimum over the others, which takes one more solve with the same factor.
    """
    size = len(start)
    point, step = start.copy(), solve_factored(factor, -gradient)
    is_fixed = np.zeros(size, np.bool_)
    # Rank-one terms that remove the fixed coordinates from the inverse of the matrix.
    removed = np.empty((most_fixed, size))
    for count in range(most_fixed):
        length, first = 1.0, -1
        for k in range(size):
            if not is_fixed[k] and step[k] != 0:
                room = ((upper[k] if step[k] > 0 else lower[k]) - point[k]) / step[k]
                if room < length:
                    length, first = room, k
        for k in range(size):
            if not is_fixed[k]:
                point[k] = min(max(point[k] + length * step[k], lower[k]), upper[k])
        if first < 0:
            break
        point[first] = upper[first] if step[first] > 0 else lower[first]
        is_fixed[first] = True
        unit = np.zeros(size)
        unit[first] = 1.0
        column = solve_factored(factor, unit)
        for earlier in range(count):
            term, weight = removed[earlier], removed[earlier, first]
            for k in range(size):
                column[k] -= weight * term[k]
        if not column[first] > 0:
            break
        norm, along = np.sqrt(column[first]), step[first] / column[first]
        for k in range(size):
            removed[count, k] = column[k] / norm
            step[k] = (1 - length) * (step[k] - along * column[k])
    return point
