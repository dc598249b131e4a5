"""Loops over chosen rows of a matrix, which numpy would first copy."""

import numpy as np

from qcsvm.base.arrays import Array, Indices, Matrix, Vector
from qcsvm.compiled.jit import compiled


@compiled
def combine(matrix: Matrix, rows: Indices, weights: Vector, start: int, stop: int) -> Vector:
    """weights @ matrix[rows, start:stop]"""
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
def gather(matrix: Array, rows: Indices, columns: Indices, out: Array) -> None:
    """out[:] = matrix[rows][:, columns]"""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uintp(columns[j])]


@compiled
def pack_triangle(matrix: Matrix, slots: Indices, rows: Indices, level: float, out: Array) -> None:
    """The lower triangle of matrix[slots][:, rows] − level, row after row."""
    for i in range(len(rows)):
        source, target = matrix[slots[i]], out[i * (i + 1) // 2 :]
        for j in range(i + 1):
            target[j] = source[np.uintp(rows[j])] - level


@compiled
def triangle_times(packed: Array, x: Array) -> Array:
    """The symmetric matrix of that triangle, times x. Both are float32."""
    total = np.zeros(len(x), np.float32)
    for i in range(len(x)):
        row, weight, dot = packed[i * (i + 1) // 2 :], x[i], np.float32(0)
        for j in range(i):
            dot += row[j] * x[j]
            total[j] += row[j] * weight
        total[i] = dot + row[i] * weight
    return total


@compiled
def pixel_sums(pixels: Array, rows: Indices) -> tuple[Array, Array]:
    """For each column of 8-bit pixels, the exact sum and the exact sum of squares."""
    sums = np.zeros(pixels.shape[1], np.int64)
    squares = np.zeros(pixels.shape[1], np.int64)
    for i in rows:
        row = pixels[i]
        for j in range(len(row)):
            value = np.int64(row[j])
            sums[j] += value
            squares[j] += value * value
    return sums, squares
