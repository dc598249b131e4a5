"""What the SVM solvers have in common."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector
from qcsvm.svm.kernels.cholesky import factorise


@dataclass(frozen=True)
class StoppingCriteria:
    """When a solver stops: at a relative duality gap, or after a number of iterations."""

    tolerance: float = 1e-6
    # Iterations are counted, not timed, so that a slow machine gives the same results.
    max_iterations: int = 1000

    @property
    def aim(self) -> float:
        """The gap to aim for: half the tolerance, since a solver's running sums drift."""
        return self.tolerance / 2


@dataclass(frozen=True)
class WarmStart:
    """The solution of a similar problem, at the same or a smaller C, for a solver to start from."""

    alpha: Vector
    margins: Vector
    growth: float  # the present C divided by that problem's C


def largest(values: Vector, count: int) -> Indices:
    """Return the positions of up to `count` of the largest positive values, in no set order."""
    positive = np.flatnonzero(values > 0)
    if len(positive) <= count:
        return positive
    return positive[np.argpartition(-values[positive], count)[:count]]


def factorise_shifted(matrix: Matrix, shift: Vector | float) -> Matrix:
    """Overwrite a matrix with the Cholesky factor of matrix + diag(shift), and return it.

    Duplicate rows make K singular, and rounding can then make it indefinite. A shift of the size
    of that rounding prevents that, and only changes the search direction a little.
    """
    diagonal = np.einsum("ii->i", matrix)
    diagonal += shift + 2e-15 * len(matrix) * diagonal + 1e-100
    return factorise(matrix)
