"""Choosing the training rows that an SVM keeps when its support vectors are limited in number."""

from collections.abc import Callable

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector
from qcsvm.svm.kernels.gram import Gram

# The shortlist has this many more rows than are finally kept.
SPARE_ROWS = 300


def reduced_set(gram: Gram, values: Matrix, weights: Vector, count: int) -> Indices:
    """Return `count` training rows whose kernels can best approximate a fitted SVM f.

    `values` holds f at each training row, as (rows, outputs). An approximation g is good if ‖g −
    f‖² + Σ weightᵢ·(g(xᵢ) − f(xᵢ))² is small, which is about what g adds to the SVM's objective.
    The sum is costly, so the norm alone first draws up a shortlist.
    """

    def kernel_row(row: int) -> Vector:
        return gram.rows(np.array([row]))[0, : gram.size]

    shortlist = _pivots(kernel_row, gram.diagonal, values, count + SPARE_ROWS)
    kernels = gram.rows(shortlist)[:, : gram.size]
    weighted = kernels * weights
    products = kernels[:, shortlist] + weighted @ kernels.T
    correlations = values[shortlist] + weighted @ values
    return shortlist[_pivots(products.__getitem__, products.diagonal(), correlations, count)]


def _pivots(
    row_of: Callable[[int], Vector], diagonal: Vector, correlations: Matrix, count: int
) -> Indices:
    """Choose `count` rows greedily, by a pivoted Cholesky factorisation of their inner products.

    `correlations` holds each row's inner products with the functions. The next pivot is the row
    that explains the most of what is left of them.
    """
    factor = np.zeros((min(count, len(diagonal)), len(diagonal)))
    left, unexplained = diagonal.copy(), correlations.T.copy()
    chosen = []
    for step in range(len(factor)):
        is_new = left > 1e-12 * diagonal
        if not is_new.any():
            break
        gains = np.where(is_new, (unexplained**2).sum(axis=0) / left.clip(1e-300), -1)
        row = int(gains.argmax())
        column = row_of(row) - factor[:step, row] @ factor[:step]
        factor[step] = column / np.sqrt(left[row])
        unexplained -= np.outer(unexplained[:, row] / left[row], column)
        left -= factor[step] ** 2
        left[row] = 0
        chosen.append(row)
    return np.sort(np.array(chosen, dtype=np.intp))
