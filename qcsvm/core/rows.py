"""The feature matrix, with one row for each example, and views of it that copy nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Array, DenseOrSparse, Indices, Vector, is_sparse, parts_of, slices


@dataclass(frozen=True)
class Rows:
    """A lazy view of a feature matrix, which stands for `scale * values[index][:, columns]`.

    Folds differ only in `index`, `columns` and `scale`. Keeping those apart lets them share one
    copy of the 8-bit pixels, on which distances are exact integers.
    """

    values: DenseOrSparse
    # If each row of `values` is a flattened picture, this is its (height, width, channels).
    picture: tuple[int, int, int] | None = None
    index: Indices | None = None
    columns: Indices | None = None
    scale: float = 1.0

    @classmethod
    def of_pictures(cls, pictures: Array) -> "Rows":
        """Flatten pictures of the shape (count, height, width, channels) to one row each."""
        count, height, width, channels = pictures.shape
        return cls(pictures.reshape(count, height * width * channels), (height, width, channels))

    def __len__(self) -> int:
        return int(self.values.shape[0]) if self.index is None else len(self.index)

    @property
    def width(self) -> int:
        """The number of columns that the view selects."""
        return int(self.values.shape[1]) if self.columns is None else len(self.columns)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in parts_of(self.values))

    @property
    def row_numbers(self) -> Indices:
        """The positions in `values` of the rows that the view selects."""
        return np.arange(len(self)) if self.index is None else self.index

    @property
    def column_numbers(self) -> Indices:
        """The positions in `values` of the columns that the view selects."""
        return np.arange(self.width) if self.columns is None else self.columns

    def take(self, rows: Indices | slice) -> "Rows":
        """Return a view of some of these rows."""
        return replace(self, index=self.row_numbers[rows])

    def keep(self, columns: Indices) -> "Rows":
        """Return a view of some of these columns."""
        return replace(self, columns=self.column_numbers[columns])

    def unscaled(self) -> DenseOrSparse:
        """Return the selected rows and columns in their stored dtype, without applying `scale`."""
        values = self.values if self.index is None else self.values[self.index]
        if self.columns is None:
            return values
        return values[:, self.columns] if is_sparse(values) else values.take(self.columns, axis=1)

    def evaluated(self) -> DenseOrSparse:
        """Return the selected rows and columns times `scale`, in float64, dense or sparse."""
        return self.unscaled() * np.float64(self.scale)

    def pictures(self) -> Array:
        """Return the rows as pictures, in the shape (count, height, width, channels)."""
        assert self.picture is not None
        return self.unscaled().reshape(len(self), *self.picture)


def stacked(results: Iterable[Array], count: int) -> Rows:
    """Collect `count` pictures or vectors of one shape into a feature matrix, one row for each."""
    values = np.empty(0)
    for number, result in enumerate(results):
        if number == 0:
            values = np.empty((count, *result.shape), result.dtype)
        values[number] = result
    return Rows.of_pictures(values) if values.ndim == 4 else Rows(values)


def column_moments(rows: Rows) -> tuple[Vector, Vector]:
    """Return the mean and the variance of each column, without applying the rows' `scale`.

    The variance divides by the number of rows, and is exactly 0 for a constant column.
    """
    count = len(rows)
    if is_sparse(rows.values):
        from sklearn.utils.sparsefuncs import mean_variance_axis

        mean, variance = mean_variance_axis(rows.unscaled(), axis=0)
        return mean, np.where(variance > (1e-12 * mean) ** 2, variance, 0.0)
    if rows.values.dtype == np.uint8:
        from qcsvm.core.row_loops import pixel_sums

        sums, squares = (x[rows.column_numbers] for x in pixel_sums(rows.values, rows.row_numbers))
        return sums / count, (count * squares - sums**2) / count**2
    first = rows.take(slice(1)).unscaled()[0].astype(np.float64)
    sums, squares = np.zeros((2, rows.width))
    for part in slices(count, 1 + 1_000_000 // rows.width):
        offsets = rows.take(part).unscaled() - first
        sums += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    return first + sums / count, np.maximum(squares / count - (sums / count) ** 2, 0)
