"""Products with K[rows][:, rows], for solvers that need many of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.row_loops import combine
from qcsvm.svm.kernels.triangle import pack_lines, triangle_times

# A packed triangle is rebuilt once its unused lines make a product this many times as costly.
_MAX_SLOWDOWN = 1.3


@dataclass(frozen=True)
class Submatrix(ABC):
    """The part K[rows][:, rows] of a Gram matrix, in a form for fast products with vectors.

    A *place* is a position in `rows`. Products are fastest on the first places.
    """

    rows: Indices

    @abstractmethod
    def _times(self, places: Indices, x: Vector) -> Vector: ...

    def product_on(self, places: Indices) -> Callable[[Vector], Vector]:
        """Return a function that multiplies by the part at some places, given in rising order."""
        return lambda x: self._times(places, x)

    def times(self, x: Vector) -> Vector:
        return self._times(np.arange(len(self.rows)), x)


@dataclass(frozen=True)
class ThroughRows(Submatrix):
    """A submatrix that is exact and copies nothing, because it sums whole rows of K."""

    sum_of_rows: Callable[[Indices, Vector], Vector]

    def _times(self, places: Indices, x: Vector) -> Vector:
        rows, used = self.rows[places], np.flatnonzero(x)
        return self.sum_of_rows(rows[used], x[used])[rows]


@dataclass(frozen=True)
class PackedTriangle(Submatrix):
    """A submatrix stored as a lower triangle in float32, with `level` taken off each entry."""

    triangle: Array
    level: float
    lines: Indices  # the line of the triangle that holds each place, in rising order

    def _times(self, places: Indices, x: Vector) -> Vector:
        return triangle_times(self.triangle, self.lines[places], x, self.level)


class Packer:
    """Keeps one float32 triangle of K, and appends lines to it as the working set changes.

    A triangle that it gave out is overwritten by the next one.
    """

    def __init__(self, memory: Array, most_lines: int) -> None:
        self._memory, self._most_lines = memory, most_lines
        self._rows, self._level = np.empty(0, np.intp), 0.0

    def pack(self, matrix: Matrix, slots: Indices, rows: Indices, level: float) -> PackedTriangle:
        """Return `matrix[slots][:, rows]` as a float32 triangle, whose rows may be reordered."""
        is_new = ~np.isin(rows, self._rows)
        first_new, joined = len(self._rows), np.append(self._rows, rows[is_new])
        lines = np.flatnonzero(np.isin(joined, rows))
        # Line i has i + 1 entries, so the mean line number measures the cost of a product.
        if (
            first_new
            and len(joined) <= self._most_lines
            and lines.mean() < _MAX_SLOWDOWN * len(rows) / 2
        ):
            slots = slots[is_new]
        else:
            first_new, joined, lines, self._level = 0, rows, np.arange(len(rows)), level
        pack_lines(matrix, slots, joined, first_new, self._level, self._memory)
        self._rows = joined
        return PackedTriangle(joined[lines], self._memory, self._level, lines)


@dataclass(frozen=True)
class LowRank(Submatrix):
    """A submatrix stored as `factor @ factor.T + diag(diagonal)`."""

    factor: Matrix
    diagonal: Vector

    def _times(self, places: Indices, x: Vector) -> Vector:
        direction = combine(self.factor, places, x, 0, self.factor.shape[1])
        return (self.factor[: places[-1] + 1] @ direction)[places] + self.diagonal[places] * x
