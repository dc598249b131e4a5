"""The feature step `standardize`, which gives every column mean 0 and variance 1."""

import numpy as np

from qcsvm.core.arrays import Matrix, dense, is_sparse
from qcsvm.core.records import StoredVector
from qcsvm.core.rows import Rows, column_moments
from qcsvm.core.steps import ColumnStep, Transform

# Centring makes a sparse table dense, so one with more cells than this is only scaled.
_MOST_CELLS_TO_FILL_IN = 20_000_000


class Standardization(Transform):
    """The fitted step `standardize`: each column becomes (value − centre) · factor."""

    kind = "standardize"
    centre: StoredVector
    factor: StoredVector

    def apply(self, rows: Rows) -> Rows:
        values = rows.evaluated()
        if is_sparse(values) and not self.centre.any():
            return Rows(values.multiply(self.factor).tocsr())
        values = dense(values)
        values -= self.centre
        values *= self.factor
        return Rows(values)


class Standardize(ColumnStep):
    """Give each column mean 0 and variance 1. A large sparse table is only scaled."""

    name = "standardize"
    copies = True

    def fit(self, rows: Rows, targets: Matrix) -> Standardization:
        mean, variance = column_moments(rows)
        if is_sparse(rows.values) and len(rows) * rows.width > _MOST_CELLS_TO_FILL_IN:
            mean = np.zeros(rows.width)
        deviation = np.sqrt(np.where(variance > 0, variance, 1.0))
        return Standardization(centre=rows.scale * mean, factor=1 / (rows.scale * deviation))
