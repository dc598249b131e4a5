"""The matrices of one fold, each computed once for all the learners that ask for it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from qcsvm.base.arrays import Array, Indices, Matrix, Vector, slices
from qcsvm.base.recycling import Recycler
from qcsvm.compiled.rows import add_distances
from qcsvm.data.rows import Rows
from qcsvm.kernels.distances import Points, distance_type, squared_norms
from qcsvm.kernels.formulas import Kernel
from qcsvm.kernels.gram import ExactGram

Value = TypeVar("Value")


class Once:
    """Values that the first thread to ask computes, while any others wait."""

    def __init__(self) -> None:
        self._values: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def get(self, key: object, compute: Callable[[], Value]) -> Value:
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]


class SharedDistances:
    """Distances over the columns that every fold keeps, to which each fold adds its own.

    Nothing leaks through them: a distance depends on its two rows alone.
    """

    def __init__(self, folds: Sequence[Rows], jobs: int) -> None:
        self.index = reduce(np.union1d, (rows.row_numbers for rows in folds))
        self.columns = reduce(np.intersect1d, (rows.column_numbers for rows in folds))
        self._rows = replace(folds[0], index=self.index, columns=self.columns)
        self._jobs, self._once = jobs, Once()
        self.spare_distances, self.spare_grams = Recycler(), Recycler()

    @property
    def matrix(self) -> Array:
        return self._once.get("matrix", lambda: Points.of(self._rows).pairwise(self._jobs))


class Matrices:
    """A fold's rows, the training rows first, and what learners derive from them.

    With a `capacity`, no matrix is kept whole: distances are computed on demand, and a Gram
    matrix holds that many rows at most.
    """

    def __init__(
        self,
        rows: Rows,
        size: int,
        shared: SharedDistances | None = None,
        capacity: int | None = None,
    ) -> None:
        self.rows, self.size = rows, size
        self.train, self.test = rows.take(slice(size)), rows.take(slice(size, None))
        self._shared, self._capacity = shared, capacity
        self.once = Once()

    @property
    def norms(self) -> Vector:
        """Squared, before scaling, of all rows."""

        def compute() -> Vector:
            parts = slices(len(self.rows), 1024)
            return np.concatenate([squared_norms(self.rows.take(p).unscaled()) for p in parts])

        return self.once.get("norms", compute)

    def distances(self, rows: Indices | slice, columns: slice = slice(None)) -> Array:
        """Squared, before scaling, from some training rows to a range of all rows."""
        if self._capacity is None:
            return self.once.get("distances", self._all_distances)[: self.size, columns][rows]
        points = self.once.get("points", lambda: Points.of(self.rows))
        return points[: self.size][rows].distances_to(points[columns])

    def _all_distances(self) -> Array:
        if self._shared is None:
            return Points.of(self.rows).pairwise()
        columns = np.setdiff1d(self.rows.column_numbers, self._shared.columns)
        own = Points.of(replace(self.rows, columns=columns))
        places = np.searchsorted(self._shared.index, self.rows.row_numbers)
        shared = self._shared.matrix
        distances = self._shared.spare_distances.empty(
            (self.size, len(self.rows)), distance_type(self.rows), self
        )
        for part in slices(self.size, 64):
            left = own[part]
            parts = left.products_with(own), left.norms, own.norms
            add_distances(shared, places[part], places, *parts, distances[part])
        return distances

    def gram(self, kernel: Kernel, capacity: int | None = None) -> ExactGram:
        norms = self.norms if kernel.needs_norms else np.zeros(len(self.rows))
        scale = self.rows.scale

        def fill(rows: Indices, out: Matrix) -> None:
            if self._capacity is None:
                distances, places = self.distances(slice(None)), rows
            else:
                distances, places = self.distances(rows), np.arange(len(rows))
            kernel.fill(distances, places, norms[rows, None], norms, scale, out)

        own = norms[: self.size]
        diagonal = kernel.evaluate(np.zeros(self.size), own, own, scale)
        capacity = capacity or self._capacity or self.size
        recycler = self._shared.spare_grams if self._shared else Recycler()
        return ExactGram(fill, diagonal, len(self.test), capacity, recycler)
