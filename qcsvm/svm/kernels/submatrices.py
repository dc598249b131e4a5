"""Products with K[rows][:, rows], for solvers that need many of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.row_loops import combine
from qcsvm.svm.kernels.triangle import pack_lines, triangle_times

_WASTE = 1.3


@dataclass(frozen=True)
class Submatrix(ABC):
    """A *place* is a position in `rows`. Products are quickest on the first places."""

    rows: Indices

    @abstractmethod
    def _times(self, places: Indices, x: Vector) -> Vector: ...

    def product_on(self, places: Indices) -> Callable[[Vector], Vector]:
        """Multiplies by the part at these places, which rise."""
        return lambda x: self._times(places, x)

    def times(self, x: Vector) -> Vector:
        return self._times(np.arange(len(self.rows)), x)


@dataclass(frozen=True)
class ThroughRows(Submatrix):
    """Exact, and with no copy: it sums whole rows of K."""

    sum_of_rows: Callable[[Indices, Vector], Vector]

    def _times(self, places: Indices, x: Vector) -> Vector:
        rows, used = self.rows[places], np.flatnonzero(x)
        return self.sum_of_rows(rows[used], x[used])[rows]


@dataclass(frozen=True)
class PackedTriangle(Submatrix):
    """Part of a lower triangle in float32, less a `level` that all entries share."""

    triangle: Array
    level: float
    lines: Indices  # of the triangle, for each place; they rise

    def _times(self, places: Indices, x: Vector) -> Vector:
        return triangle_times(self.triangle, self.lines[places], x, self.level)


class Packer:
    """Keeps one packed triangle, and adds lines to it for as long as little of it is idle.

    A triangle that it gave out is overwritten by the next one.
    """

    def __init__(self, memory: Array, most_lines: int) -> None:
        self._memory, self._most_lines = memory, most_lines
        self._rows, self._level = np.empty(0, np.intp), 0.0

    def pack(self, matrix: Matrix, slots: Indices, rows: Indices, level: float) -> PackedTriangle:
        """Of matrix[slots][:, rows]. It may put the rows in another order."""
        is_new = ~np.isin(rows, self._rows)
        first_new, joined = len(self._rows), np.append(self._rows, rows[is_new])
        lines = np.flatnonzero(np.isin(joined, rows))
        # A line costs as much to read as its number.
        if first_new and len(joined) <= self._most_lines and lines.mean() < _WASTE * len(rows) / 2:
            slots = slots[is_new]
        else:
            first_new, joined, lines, self._level = 0, rows, np.arange(len(rows)), level
        pack_lines(matrix, slots, joined, first_new, self._level, self._memory)
        self._rows = joined
        return PackedTriangle(joined[lines], self._memory, self._level, lines)


@dataclass(frozen=True)
class LowRank(Submatrix):
    """factor @ factor.T + diag(diagonal)"""

    factor: Matrix
    diagonal: Vector

    def _times(self, places: Indices, x: Vector) -> Vector:
        direction = combine(self.factor, places, x, 0, self.factor.shape[1])
        return (self.factor[: places[-1] + 1] @ direction)[places] + self.diagonal[places] * x
