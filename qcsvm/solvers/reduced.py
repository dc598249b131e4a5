"""Choosing the few training rows that a small model may rest on."""

import numpy as np

from qcsvm.base.arrays import Indices, Matrix
from qcsvm.kernels.gram import Gram


def reduced_set(gram: Gram, values: Matrix, count: int) -> Indices:
    """Rows whose kernels come nearest, in the kernel's norm, to functions with these values.

    A pivoted Cholesky factorisation, whose next pivot is the row that explains the most of what
    is left of the functions.
    """
    factor = np.zeros((count, gram.size))
    left, unexplained = gram.diagonal.copy(), values.T.copy()
    chosen = []
    for step in range(count):
        is_new = left > 1e-12 * gram.diagonal
        if not is_new.any():
            break
        gains = np.where(is_new, (unexplained**2).sum(axis=0) / left.clip(1e-300), -1)
        row = int(gains.argmax())
        column = gram.rows(np.array([row]))[0, : gram.size] - factor[:step, row] @ factor[:step]
        factor[step] = column / np.sqrt(left[row])
        unexplained -= np.outer(unexplained[:, row] / left[row], column)
        left -= factor[step] ** 2
        left[row] = 0
        chosen.append(row)
    return np.sort(np.array(chosen, dtype=np.intp))
