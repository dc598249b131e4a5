"""The Gram matrix of a fold's training rows, as solvers see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from qcsvm.core.arrays import Array, Indices, Matrix, Vector, fixed_sample, slices
from qcsvm.core.memory import Recycler
from qcsvm.core.row_loops import combine, gather, gather_symmetric, symmetric_times
from qcsvm.svm.kernels.submatrices import LowRank, Packer, Submatrix, ThroughRows

_SKETCH_RANK = 96
_SKETCH_SAMPLE = 640
# What a sketch misses is spread over many directions, so its norm is far below its trace.
_TRACE_OVER_NORM = 300
_MOST_ROWS_TO_PACK = 12_000
_ROW_OVER_BLOCK = 4
_ROWS_A_FILL = 400
_DENSE_SHARE = 0.6
_FLOAT32_ROUNDING = 6e-8


def _inverse_root(matrix: Matrix) -> Matrix:
    """An R for which RRᵀ is the pseudo-inverse of a positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    # Duplicate rows leave directions that hold nothing but rounding.
    kept = values > max(1e-13 * values[-1], 0)
    return vectors[:, kept] / np.sqrt(values[kept])


class Gram(ABC):
    """K, of `size` training rows. Held-out rows are reached through `held_out` alone."""

    size: int
    diagonal: Vector
    # The most rows that a solution may rest on.
    capacity: int

    @abstractmethod
    def block(self, rows: Indices, dtype: DTypeLike = np.float64) -> Array:
        """A fresh copy of K[rows][:, rows]."""

    @abstractmethod
    def rows(self, rows: Indices) -> Matrix:
        """K[rows], followed by the columns of the held-out rows."""

    @abstractmethod
    def times(self, rows: Indices, weights: Vector) -> Vector:
        """weights @ K[rows]"""

    @abstractmethod
    def held_out(self, rows: Indices, weights: Vector) -> Vector:
        """The same sum of kernels, at the held-out rows."""

    @abstractmethod
    def expansion(self, rows: Indices, weights: Vector) -> tuple[Indices, Vector]:
        """The same function, as the training rows and weights that a model stores."""

    @abstractmethod
    def submatrix(self, rows: Indices, error: float) -> Submatrix:
        """K[rows][:, rows], in the quickest form that is within that error in norm."""

    def apply(self, coefficients: Vector) -> Vector:
        support = np.flatnonzero(coefficients)
        return self.times(support, coefficients[support])

    @cached_property
    def sketch(self) -> Matrix:
        """A thin Z for which ZZᵀ is near K, and never above it.

        It is Nyström's approximation through the leading directions of a sample, with which
        conjugate gradients need about half as many steps as through so many single rows.
        """
        sample = fixed_sample(self.size, min(_SKETCH_SAMPLE, self.capacity))
        block = self.block(sample)
        # One step of the power method.
        basis = np.linalg.qr(block[:, fixed_sample(len(sample), _SKETCH_RANK)])[0]
        return self._columns_times(sample, basis @ _inverse_root(basis.T @ block @ basis))

    def _columns_times(self, columns: Indices, weights: Matrix) -> Matrix:
        """K[:, columns] @ weights"""
        total = np.zeros((self.size, weights.shape[1]))
        for part in slices(len(columns), 128):
            total += self.rows(columns[part])[:, : self.size].T @ weights[part]
        return total

    @cached_property
    def unsketched(self) -> Vector:
        """The diagonal of K − ZZᵀ."""
        return np.maximum(self.diagonal - np.einsum("ij,ij->i", self.sketch, self.sketch), 0)


class ExactGram(Gram):
    """Computes a row of K when it is first needed, because most settings touch only a few.

    Most rows of a solver's block never get a weight. Where whole rows are costly, `fill_block`
    computes just what the block needs of them.
    """

    def __init__(
        self,
        fill: Callable[[Indices, Matrix], None],
        fill_block: Callable[[Indices, Matrix], None] | None,
        diagonal: Vector,
        held_out_count: int,
        capacity: int,
        recycler: Recycler,
    ) -> None:
        self.size, self.diagonal = len(diagonal), diagonal
        self.capacity = min(capacity, self.size)
        self._fill, self._fill_block, self._recycler = fill, fill_block, recycler
        # Pages that are never written cost no memory.
        self._store = recycler.empty((self.capacity, self.size + held_out_count), np.float64, self)
        self._slot_of = np.full(self.size, -1)
        self._row_in = np.full(self.capacity, -1)
        self._last_use = np.zeros(self.capacity, dtype=np.int64)
        self._clock = 0

    @classmethod
    def of(cls, matrix: Matrix) -> "ExactGram":
        """Of a K that is already at hand."""

        def fill(rows: Indices, out: Matrix) -> None:
            np.take(matrix, rows, axis=0, out=out, mode="clip")

        return cls(fill, None, matrix.diagonal().copy(), 0, len(matrix), Recycler())

    def _slots(self, rows: Indices) -> Indices:
        """Where the rows are stored. New ones take the places that were unused for longest."""
        slots = self._slot_of[rows]
        self._clock += 1
        self._last_use[slots[slots >= 0]] = self._clock
        missing = rows[slots < 0]
        if not len(missing):
            return slots
        assert len(rows) <= self.capacity
        places = np.sort(np.argsort(self._last_use, kind="stable")[: len(missing)])
        evicted = self._row_in[places]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._slot_of[missing], self._row_in[places] = places, missing
        self._last_use[places] = self._clock
        for part in slices(len(missing), _ROWS_A_FILL):
            first, last = places[part][[0, -1]]
            if last - first == part.stop - part.start - 1:
                self._fill(missing[part], self._store[first : last + 1])
            else:
                scattered = np.empty((part.stop - part.start, self._store.shape[1]))
                self._fill(missing[part], scattered)
                self._store[places[part]] = scattered
        return self._slot_of[rows]

    def block(self, rows: Indices, dtype: DTypeLike = np.float64) -> Array:
        block = np.empty((len(rows), len(rows)), dtype)
        is_missing = self._slot_of[rows] < 0
        if self._fill_block and 0 < np.count_nonzero(is_missing) < self.size / _ROW_OVER_BLOCK:
            missing, stored = np.flatnonzero(is_missing), np.flatnonzero(~is_missing)
            corner = np.empty((len(missing), len(missing)))
            self._fill_block(rows[missing], corner)
            block[np.ix_(missing, missing)] = corner
            band = np.empty((len(stored), len(rows)), dtype)
            gather(self._store, self._slots(rows[stored]), rows, band)
            block[stored], block[np.ix_(missing, stored)] = band, band[:, missing].T
            return block
        if len(rows) <= self.capacity:
            gather_symmetric(self._store, self._slots(rows), rows, block)
            return block
        for part in slices(len(rows), self.capacity):
            gather(self._store, self._slots(rows[part]), rows, block[part])
        return block

    def submatrix(self, rows: Indices, error: float) -> Submatrix:
        if not error or len(rows) > min(_MOST_ROWS_TO_PACK, self.capacity):
            return ThroughRows(rows, self.times)
        if len(rows) > _SKETCH_SAMPLE and self.unsketched[rows].sum() < _TRACE_OVER_NORM * error:
            return LowRank(rows, self.sketch[rows], self.unsketched[rows])
        # At large sigma the entries are all near one level, and float32 must keep what differs.
        level = float(self.rows(rows[:1])[0, rows].mean())
        if _FLOAT32_ROUNDING * np.sqrt(len(rows)) * (self.diagonal[rows].max() - level) >= error:
            return ThroughRows(rows, self.times)
        return self._packer.pack(self._store, self._slots(rows), rows, level)

    @cached_property
    def _packer(self) -> Packer:
        lines = min(_MOST_ROWS_TO_PACK, self.capacity)
        return Packer(self._recycler.empty((lines * (lines + 1) // 2,), np.float32, self), lines)

    def rows(self, rows: Indices) -> Matrix:
        values = np.empty((len(rows), self._store.shape[1]))
        for part in slices(len(rows), self.capacity):
            np.take(self._store, self._slots(rows[part]), axis=0, out=values[part], mode="clip")
        return values

    def _sum(self, rows: Indices, weights: Vector, start: int, stop: int) -> Vector:
        total = np.zeros(stop - start)
        for part in slices(len(rows), self.capacity):
            total += combine(self._store, self._slots(rows[part]), weights[part], start, stop)
        return total

    def times(self, rows: Indices, weights: Vector) -> Vector:
        if self.capacity < self.size or len(rows) < _DENSE_SHARE * self.size:
            return self._sum(rows, weights, 0, self.size)
        # Products wait for memory, and half of K is less of it than this many whole rows.
        spread = np.zeros(self.size)
        spread[rows] = weights
        return symmetric_times(self._store, self._slots(np.arange(self.size)), spread)

    def held_out(self, rows: Indices, weights: Vector) -> Vector:
        return self._sum(rows, weights, self.size, self._store.shape[1])

    def expansion(self, rows: Indices, weights: Vector) -> tuple[Indices, Vector]:
        return rows, weights


class LowRankGram(Gram):
    """ZZᵀ, the kernel of the functions that a few landmark rows span (Nyström's method)."""

    def __init__(self, factor: Matrix, size: int, landmarks: Indices, to_landmarks: Matrix) -> None:
        self.factor, self.size, self.capacity = factor, size, size
        self.diagonal = np.einsum("ij,ij->i", factor[:size], factor[:size])
        self._landmarks, self._to_landmarks = landmarks, to_landmarks

    @classmethod
    def through(cls, gram: Gram, landmarks: Indices) -> "LowRankGram":
        columns = gram.rows(landmarks)
        to_landmarks = _inverse_root(columns[:, landmarks])
        return cls(columns.T @ to_landmarks, gram.size, landmarks, to_landmarks)

    def _direction(self, rows: Indices, weights: Vector) -> Vector:
        return combine(self.factor, rows, weights, 0, self.factor.shape[1])

    def block(self, rows: Indices, dtype: DTypeLike = np.float64) -> Array:
        part = self.factor[rows]
        return np.asarray(part @ part.T, dtype)

    def submatrix(self, rows: Indices, error: float) -> Submatrix:
        return LowRank(rows, self.factor[rows], np.zeros(len(rows)))

    def _columns_times(self, columns: Indices, weights: Matrix) -> Matrix:
        return self.factor[: self.size] @ (self.factor[columns].T @ weights)

    def rows(self, rows: Indices) -> Matrix:
        return self.factor[rows] @ self.factor.T

    def times(self, rows: Indices, weights: Vector) -> Vector:
        return self.factor[: self.size] @ self._direction(rows, weights)

    def held_out(self, rows: Indices, weights: Vector) -> Vector:
        return self.factor[self.size :] @ self._direction(rows, weights)

    def expansion(self, rows: Indices, weights: Vector) -> tuple[Indices, Vector]:
        return self._landmarks, self._to_landmarks @ self._direction(rows, weights)
