"""The mean and the variance of each column, without a copy of the data."""

import numpy as np

from qcsvm.core.arrays import Vector, is_sparse, slices
from qcsvm.core.rows import Rows


def column_moments(rows: Rows) -> tuple[Vector, Vector]:
    """Before scaling. The variance divides by the count, and is exactly 0 for a constant."""
    count = len(rows)
    if is_sparse(rows.values):
        from sklearn.utils.sparsefuncs import mean_variance_axis

        mean, variance = mean_variance_axis(rows.unscaled(), axis=0)
        return mean, np.where(variance > (1e-12 * mean) ** 2, variance, 0.0)
    if rows.values.dtype == np.uint8:
        from qcsvm.core.compiled.rows import pixel_sums

        sums, squares = (x[rows.column_numbers] for x in pixel_sums(rows.values, rows.row_numbers))
        return sums / count, (count * squares - sums**2) / count**2
    first = rows.take(slice(1)).unscaled()[0].astype(np.float64)
    sums, squares = np.zeros((2, rows.width))
    for part in slices(count, 1 + 1_000_000 // rows.width):
        offsets = rows.take(part).unscaled() - first
        sums += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    return first + sums / count, np.maximum(squares / count - (sums / count) ** 2, 0)
