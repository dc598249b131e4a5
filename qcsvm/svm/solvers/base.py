"""What the SVM solvers have in common."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector
from qcsvm.svm.kernels.cholesky import factorise


@dataclass(frozen=True)
class StoppingCriteria:
    tolerance: float = 1e-6
    # Counted, not timed, so that a slow machine gives the same table as a fast one.
    max_iterations: int = 1000

    @property
    def aim(self) -> float:
        """Below the tolerance, since a solver's running sums drift from the recomputed ones."""
        return self.tolerance / 2


@dataclass(frozen=True)
class Start:
    """The solution of a similar problem, at the same or a smaller cost."""

    alpha: Vector
    margins: Vector
    growth: float  # the present cost over that one


def largest(values: Vector, count: int) -> Indices:
    """The positions of up to `count` of the largest positive values."""
    positive = np.flatnonzero(values > 0)
    if len(positive) <= count:
        return positive
    return positive[np.argpartition(-values[positive], count)[:count]]


def factorise_shifted(matrix: Matrix, shift: Vector | float) -> Matrix:
    """The Cholesky factor of matrix + diag(shift), in place.

    Duplicate rows make K singular, and rounding can then make it indefinite. A shift of the size
    of that rounding prevents that, and only changes the search direction a little.
    """
    diagonal = np.einsum("ii->i", matrix)
    diagonal += shift + 2e-15 * len(matrix) * diagonal + 1e-100
    return factorise(matrix)
