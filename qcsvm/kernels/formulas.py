"""Kernels, as formulas over squared distances and squared norms."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from qcsvm.base.arrays import Array, Matrix
from qcsvm.base.records import Count, NotNegative, Positive, Stored


class Kernel(Stored):
    needs_norms: ClassVar[bool] = True

    @abstractmethod
    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        """k(scale·x, scale·z) from ‖x − z‖², ‖x‖² and ‖z‖², which broadcast together."""


class Gaussian(Kernel):
    """exp(−‖x − z‖² / 2σ²)"""

    kind = "gaussian"
    needs_norms = False
    sigma: Positive

    def evaluate(
        self, distances: Array, left: Array, right: Array, scale: float, out: Matrix | None = None
    ) -> Matrix:
        exponents = np.multiply(distances, -0.5 * (scale / self.sigma) ** 2, out=out)
        if exponents.size and exponents.min() < -200:
            # Products of smaller values are denormal numbers, a hundred times slower.
            np.putmask(exponents, exponents < -200, -np.inf)
        return np.exp(exponents, out=exponents)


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
