"""Compiled loops that read chosen rows of a matrix in place, where numpy would copy them."""

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.jit import compiled

_ROWS_PER_BAND = 16
# The squares of 65,536 8-bit values can be summed in 32 bits, which is twice as fast as in 64.
_ROWS_IN_32_BITS = 1 << 16


@compiled
def combine(matrix: Matrix, rows: Indices, weights: Vector, start: int, stop: int) -> Vector:
    """Return `weights @ matrix[rows, start:stop]`, a weighted sum of some rows."""
    total = np.zeros(stop - start)
    whole = len(rows) - len(rows) % 4
    # Four rows at a time keep more reads from memory in flight.
    for k in range(0, whole, 4):
        a, b = matrix[rows[k], start:stop], matrix[rows[k + 1], start:stop]
        c, d = matrix[rows[k + 2], start:stop], matrix[rows[k + 3], start:stop]
        wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for j in range(len(total)):
            total[j] += wa * a[j] + wb * b[j] + wc * c[j] + wd * d[j]
    for k in range(whole, len(rows)):
        a, wa = matrix[rows[k], start:stop], weights[k]
        for j in range(len(total)):
            total[j] += wa * a[j]
    return total


@compiled
def symmetric_times(matrix: Matrix, slots: Indices, x: Vector) -> Vector:
    """Return `matrix[slots, : len(x)] @ x`. That part must be symmetric, as only half is read."""
    total = np.zeros(len(x))
    whole = len(x) - len(x) % 4
    for i in range(0, whole, 4):
        a, b = matrix[slots[i]], matrix[slots[i + 1]]
        c, d = matrix[slots[i + 2]], matrix[slots[i + 3]]
        xa, xb, xc, xd = x[i], x[i + 1], x[i + 2], x[i + 3]
        ta = tb = tc = td = 0.0
        for j in range(i):
            va, vb, vc, vd, weight = a[j], b[j], c[j], d[j], x[j]
            total[j] += xa * va + xb * vb + xc * vc + xd * vd
            ta, tb, tc, td = ta + weight * va, tb + weight * vb, tc + weight * vc, td + weight * vd
        for j in range(i, i + 4):
            ta, tb, tc, td = ta + x[j] * a[j], tb + x[j] * b[j], tc + x[j] * c[j], td + x[j] * d[j]
        total[i], total[i + 1], total[i + 2], total[i + 3] = ta, tb, tc, td
    for i in range(whole, len(x)):
        a = matrix[slots[i]]
        for j in range(len(x)):
            total[i] += x[j] * a[j]
        for j in range(whole):
            total[j] += x[i] * a[j]
    return total


@compiled
def gather(matrix: Array, rows: Indices, columns: Indices, out: Array) -> None:
    """Copy `matrix[rows][:, columns]` into `out`."""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uintp(columns[j])]


@compiled
def gather_symmetric(matrix: Array, slots: Indices, rows: Indices, out: Array) -> None:
    """Copy `matrix[slots][:, rows]` into `out`. That part must be symmetric, as half is read."""
    for first in range(0, len(rows), _ROWS_PER_BAND):
        last = min(first + _ROWS_PER_BAND, len(rows))
        for i in range(first, last):
            source, target = matrix[slots[i]], out[i]
            for j in range(last):
                target[j] = source[np.uintp(rows[j])]
        for j in range(first):
            for i in range(first, last):
                out[np.uintp(j), np.uintp(i)] = out[np.uintp(i), np.uintp(j)]


@compiled
def add_distances(
    shared: Array,
    slots: Indices,
    columns: Indices,
    products: Array,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    """Write into `out` the sum of squared distances over two sets of features.

    Those over the first set are `shared[slots][:, columns]`. Those over the second are computed
    from the inner `products` and the squared norms of the `left` and the `right` points.
    """
    number = out.dtype.type
    for i in range(len(slots)):
        source, own, target, norm = shared[slots[i]], products[i], out[i], left[i]
        for j in range(len(columns)):
            target[j] = source[np.uintp(columns[j])]
        for j in range(len(columns)):
            second = number(norm + right[j] - 2 * number(own[j]))
            target[j] = max(number(target[j] + second), number(0))


@compiled
def scaled_rows(matrix: Matrix, rows: Indices, scales: Vector, out: Array) -> None:
    """Write `scales[:, None] * matrix[rows]` into `out`."""
    for i in range(len(rows)):
        source, target, scale = matrix[rows[i]], out[i], scales[i]
        for j in range(len(target)):
            target[j] = scale * source[j]


@compiled
def pixel_sums(pixels: Array, rows: Indices) -> tuple[Array, Array]:
    """Return the exact sum and sum of squares of each column of 8-bit pixels, over some rows."""
    sums = np.zeros(pixels.shape[1], np.int64)
    squares = np.zeros(pixels.shape[1], np.int64)
    for first in range(0, len(rows), _ROWS_IN_32_BITS):
        some_sums, some_squares = np.zeros(len(sums), np.uint32), np.zeros(len(sums), np.uint32)
        for i in rows[first : first + _ROWS_IN_32_BITS]:
            row = pixels[i]
            for j in range(len(row)):
                some_sums[j] += row[j]
                some_squares[j] += row[j] * row[j]
        for j in range(len(sums)):
            sums[j] += some_sums[j]
            squares[j] += some_squares[j]
    return sums, squares
