"""Names for array types, and walking through a large array in pieces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
# A numpy array or a scipy CSR matrix. Naming the latter would import scipy for every prediction.
DenseOrSparse = Any


def slices(count: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))


def is_sparse(values: DenseOrSparse) -> bool:
    return not isinstance(values, np.ndarray)


def dense(values: DenseOrSparse) -> Array:
    return values.toarray() if is_sparse(values) else values


def parts_of(values: DenseOrSparse) -> list[Array]:
    """The plain arrays that hold a dense or sparse matrix."""
    return [values.data, values.indices, values.indptr] if is_sparse(values) else [values]


def fixed_sample(size: int, count: int) -> Indices:
    """Up to `count` of `size` positions, in order, and the same on every run."""
    return np.sort(np.random.default_rng(0).permutation(size)[:count])
