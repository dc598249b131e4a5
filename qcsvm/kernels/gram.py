"""The Gram matrix of a fold's training rows, as solvers see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.base.arrays import Indices, Matrix, Vector, fixed_sample, slices
from qcsvm.base.recycling import Recycler
from qcsvm.compiled.rows import combine, gather, pack_triangle, symmetric_times, triangle_times

_PRECONDITIONER_RANK = 96
_MOST_ROWS_TO_PACK = 12_000
_LEAST_SHARE = 0.5
_DENSE_SHARE = 0.6
_FLOAT32_ROUNDING = 6e-8


@dataclass(frozen=True)
class RoughBlock:
    """A block of K in a compact form. Products wait for memory, and this is far less of it."""

    rows: Indices
    times: Callable[[Vector], Vector]

    def product_on(self, rows: Indices) -> Callable[[Vector], Vector] | None:
        """With the block of those rows, unless some are missing or most of this is in vain."""
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        if len(rows) < _LEAST_SHARE * len(self.rows) or (self.rows[places] != rows).any():
            return None
        padded = np.zeros(len(self.rows))

        def times(x: Vector) -> Vector:
            padded[places] = x
            return self.times(padded)[places]

        return times


class Gram(ABC):
    """K, of `size` training rows. Held-out rows are reached through `held_out` alone."""

    size: int
    diagonal: Vector
    # The most rows that a solution may rest on.
    capacity: int

    @abstractmethod
    def block(self, rows: Indices) -> Matrix:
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
    def rough_block(self, rows: Indices, error: float) -> RoughBlock | None:
        """K[rows][:, rows] for quicker products, if it can be had within that error in norm."""

    def apply(self, coefficients: Vector) -> Vector:
        support = np.flatnonzero(coefficients)
        return self.times(support, coefficients[support])

    @cached_property
    def sketch(self) -> Matrix:
        """A thin Z for which ZZᵀ is near K, and never above it."""
        landmarks = fixed_sample(self.size, min(_PRECONDITIONER_RANK, self.capacity))
        return np.ascontiguousarray(LowRankGram.through(self, landmarks).factor[: self.size])

    @cached_property
    def unsketched(self) -> Vector:
        """The diagonal of K − ZZᵀ."""
        return np.maximum(self.diagonal - np.einsum("ij,ij->i", self.sketch, self.sketch), 0)


class ExactGram(Gram):
    """Computes a row of K when it is first needed, because most settings touch only a few."""

    def __init__(
        self,
        fill: Callable[[Indices, Matrix], None],
        diagonal: Vector,
        held_out_count: int,
        capacity: int,
        recycler: Recycler,
    ) -> None:
        self.size, self.diagonal = len(diagonal), diagonal
        self.capacity = min(capacity, self.size)
        self._fill = fill
        # Pages that are never written cost no memory.
        self._store = recycler.empty((self.capacity, self.size + held_out_count), np.float64, self)
        self._slot_of = np.full(self.size, -1)
        self._row_in = np.full(self.capacity, -1)
        self._last_use = np.zeros(self.capacity, dtype=np.int64)
        self._clock = 0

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
        for part in slices(len(missing), 256):
            first, last = places[part][[0, -1]]
            if last - first == part.stop - part.start - 1:
                self._fill(missing[part], self._store[first : last + 1])
            else:
                scattered = np.empty((part.stop - part.start, self._store.shape[1]))
                self._fill(missing[part], scattered)
                self._store[places[part]] = scattered
        return self._slot_of[rows]

    def block(self, rows: Indices) -> Matrix:
        block = np.empty((len(rows), len(rows)))
        for part in slices(len(rows), self.capacity):
            gather(self._store, self._slots(rows[part]), rows, block[part])
        return block

    def rough_block(self, rows: Indices, error: float) -> RoughBlock | None:
        if len(rows) > min(_MOST_ROWS_TO_PACK, self.capacity):
            return None
        slots = self._slots(rows)
        # At large sigma the entries are all near one level, and float32 must keep what differs.
        level = float(self._store[slots[0], rows].mean())
        spread = self.diagonal[rows].max() - level
        if _FLOAT32_ROUNDING * np.sqrt(len(rows)) * spread > error:
            return None
        packed = np.empty(len(rows) * (len(rows) + 1) // 2, np.float32)
        pack_triangle(self._store, slots, rows, level, packed)
        return RoughBlock(
            rows, lambda x: triangle_times(packed, x.astype(np.float32)) + level * x.sum()
        )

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
        values, vectors = np.linalg.eigh(columns[:, landmarks])
        # Duplicate rows leave directions that hold nothing but rounding.
        kept = values > max(1e-13 * values[-1], 0)
        to_landmarks = vectors[:, kept] / np.sqrt(values[kept])
        return cls(columns.T @ to_landmarks, gram.size, landmarks, to_landmarks)

    def _direction(self, rows: Indices, weights: Vector) -> Vector:
        return combine(self.factor, rows, weights, 0, self.factor.shape[1])

    def block(self, rows: Indices) -> Matrix:
        part = self.factor[rows]
        return part @ part.T

    def rough_block(self, rows: Indices, error: float) -> RoughBlock | None:
        part = self.factor[rows]
        return RoughBlock(rows, lambda x: part @ (x @ part))

    def rows(self, rows: Indices) -> Matrix:
        return self.factor[rows] @ self.factor.T

    def times(self, rows: Indices, weights: Vector) -> Vector:
        return self.factor[: self.size] @ self._direction(rows, weights)

    def held_out(self, rows: Indices, weights: Vector) -> Vector:
        return self.factor[self.size :] @ self._direction(rows, weights)

    def expansion(self, rows: Indices, weights: Vector) -> tuple[Indices, Vector]:
        return self._landmarks, self._to_landmarks @ self._direction(rows, weights)
