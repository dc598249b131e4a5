"""Kernels, as formulas over squared distances and squared norms."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix, slices
from qcsvm.core.records import Count, NotNegative, Positive, Stored

# Kernel values below exp(−200) become 0. Their products would be denormal numbers, with which a
# processor is a hundred times slower.
_LEAST_EXPONENT = -200.0
# Kernels are evaluated this many rows at a time, so that the work stays in the CPU's cache.
_ROWS_IN_CACHE = 16


class Kernel(Stored):
    """A kernel function k(x, z), computed from squared distances and squared norms."""

    needs_norms: ClassVar[bool] = True

    @abstractmethod
    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        """Return k(scale·x, scale·z) from ‖x − z‖², `left` = ‖x‖² and `right` = ‖z‖².

        The three arrays must broadcast together.
        """

    def fill(
        self, distances: Array, rows: Indices, left: Array, right: Array, scale: float, out: Matrix
    ) -> None:
        """Write the kernel values of `distances[rows]` into `out`, as rows of a Gram matrix.

        Only training calls this, so unlike `evaluate` it may import numba, which is slow to load.
        """
        for part in slices(len(rows), _ROWS_IN_CACHE):
            self.evaluate(distances[rows[part]], left[part], right, scale, out[part])


class Gaussian(Kernel):
    """The Gaussian kernel k(x, z) = exp(−‖x − z‖² / 2σ²), of section 4.3 of the paper."""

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
    """The kernel (⟨x, z⟩ + offset)^degree. With degree 1 and offset 0, it is the linear kernel."""

    kind = "polynomial"
    degree: Count
    offset: NotNegative

    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        products = (left + right - distances) * (scale**2 / 2)
        return np.power(products + self.offset, self.degree, out=out)
