"""Kernels, as formulas over squared distances and squared norms."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, slices
from qcsvm.core.records import Count, NotNegative, Positive, Stored

# Products of smaller values are denormal numbers, a hundred times slower.
_LEAST_EXPONENT = -200.0
_ROWS_IN_CACHE = 16


class Kernel(Stored):
    needs_norms: ClassVar[bool] = True

    @abstractmethod
    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        """k(scale·x, scale·z) from ‖x − z‖², ‖x‖² and ‖z‖², which broadcast together."""

    def fill(
        self, distances: Array, rows: Indices, left: Array, right: Array, scale: float, out: Matrix
    ) -> None:
        """The same for distances[rows], in a Gram matrix, where numba is worth its import."""
        for part in slices(len(rows), _ROWS_IN_CACHE):
            self.evaluate(distances[rows[part]], left[part], right, scale, out[part])


class Gaussian(Kernel):
    """exp(−‖x − z‖² / 2σ²)"""

    kind = "gaussian"
    needs_norms = False
    sigma: Positive

    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        exponents = np.multiply(distances, -0.5 * (scale / self.sigma) ** 2, out=out)
        np.putmask(exponents, exponents < _LEAST_EXPONENT, -np.inf)
        return np.exp(exponents, out=exponents)

    def fill(
        self, distances: Array, rows: Indices, left: Array, right: Array, scale: float, out: Matrix
    ) -> None:
        from qcsvm.svm.kernels.exponential import decay, decay_of_integers

        fill = decay_of_integers if distances.dtype == np.int32 else decay
        fill(distances, rows, 0.5 * (scale / self.sigma) ** 2, _LEAST_EXPONENT, out)


class Polynomial(Kernel):
    """(⟨x, z⟩ + offset)^degree, which is the linear kernel at degree 1 and offset 0."""

    kind = "polynomial"
    degree: Count
    offset: NotNegative

    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        products = (left + right - distances) * (scale**2 / 2)
        return np.power(products + self.offset, self.degree, out=out)
