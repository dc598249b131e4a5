"""A symmetric matrix in a quarter of the memory: its lower triangle, row after row, in float32."""

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.jit import compiled


@compiled
def pack_lines(
    matrix: Matrix, slots: Indices, rows: Indices, first: int, level: float, out: Array
) -> None:
    """Write lines of a packed lower triangle into `out`, from line number `first` on.

    Line `first + k` holds `matrix[slots[k], rows] − level`, as far as the diagonal.
    """
    columns, rounded = rows.astype(np.uint32), np.empty(rows.max() + 1, np.float32)
    for i in range(first, len(rows)):
        source, target = matrix[slots[i - first]], _row(out, i)
        # Reading a whole row in order is quicker than reading a tenth of it out of order.
        if 10 * i < len(rounded):
            for j in range(i + 1):
                target[j] = source[columns[j]] - level
        else:
            for j in range(len(rounded)):
                rounded[j] = source[j] - level
            for j in range(i + 1):
                target[j] = rounded[columns[j]]


@compiled
def _row(triangle: Array, i: int) -> Array:
    return triangle[i * (i + 1) // 2 :]


@compiled
def triangle_times(triangle: Array, places: Indices, x: Vector, level: float) -> Vector:
    """Return `(M + level)[places][:, places] @ x`, where M is the packed symmetric matrix.

    The places must be in rising order. Only their lines of the triangle are read.
    """
    padded = np.zeros(places[-1] + 1, np.float32)
    total, result, x_sum = np.zeros_like(padded), np.empty(len(x)), 0.0
    for k in range(len(x)):
        padded[places[k]] = x[k]
        x_sum += x[k]
    first = len(x) % 4
    # Four rows at a time share the reads of x and the writes of the total.
    for k in range(first, len(x), 4):
        ia, ib, ic, id_ = places[k], places[k + 1], places[k + 2], places[k + 3]
        a, b = _row(triangle, ia), _row(triangle, ib)
        c, d = _row(triangle, ic), _row(triangle, id_)
        xa, xb, xc, xd = padded[ia], padded[ib], padded[ic], padded[id_]
        ta = tb = tc = td = np.float32(0)
        for j in range(ia):
            va, vb, vc, vd, weight = a[j], b[j], c[j], d[j], padded[j]
            total[j] += xa * va + xb * vb + xc * vc + xd * vd
            ta, tb, tc, td = ta + weight * va, tb + weight * vb, tc + weight * vc, td + weight * vd
        total[ia], total[ib], total[ic], total[id_] = ta, tb, tc, td
        _add_corner(triangle, places[k : k + 4], padded, total)
    _add_corner(triangle, places[:first], padded, total)
    for k in range(len(x)):
        result[k] = total[places[k]] + level * x_sum
    return result


@compiled
def _add_corner(triangle: Array, places: Indices, x: Array, total: Array) -> None:
    """Add `M[places][:, places] @ x[places]` to `total[places]`, for a few places."""
    for i in places:
        for j in places:
            total[i] += triangle[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)] * x[j]
