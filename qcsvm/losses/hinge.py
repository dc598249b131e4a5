"""The paper's losses."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Vector
from qcsvm.losses.base import Loss


@dataclass(frozen=True)
class Hinge(Loss):
    """(1 − margin)₊"""

    upper = 1.0

    def value(self, margins: Vector) -> Vector:
        return np.maximum(1.0 - margins, 0.0)

    def conjugate(self, a: Vector) -> Vector:
        return -a

    def conjugate_derivatives(self, a: Vector) -> tuple[Vector, Vector]:
        return -np.ones_like(a), np.zeros_like(a)

    @property
    def quadratic_dual(self) -> float:
        return 0.0


@dataclass(frozen=True)
class GeneralizedHinge(Loss):
    """(1 − margin)₊ᵘ for an exponent u > 1."""

    u: float
    upper = np.inf

    def value(self, margins: Vector) -> Vector:
        shortfall = np.maximum(1.0 - margins, 0.0)
        return shortfall * shortfall ** (self.u - 1)

    def _shortfall(self, a: Vector) -> Vector:
        """The 1 − margin at which the loss has the slope −a."""
        return (a / self.u) ** (1 / (self.u - 1))

    def conjugate(self, a: Vector) -> Vector:
        return a * ((1 - 1 / self.u) * self._shortfall(a) - 1)

    def conjugate_derivatives(self, a: Vector) -> tuple[Vector, Vector]:
        shortfall = self._shortfall(a)
        return shortfall - 1, shortfall / ((self.u - 1) * a)

    @property
    def quadratic_dual(self) -> float | None:
        return 0.5 if self.u == 2 else None

    @property
    def suits_newton(self) -> bool:
        return self.u in (2, 3)

    def derivatives(self, margins: Vector) -> tuple[Vector, Vector]:
        shortfall = np.maximum(1.0 - margins, 0.0)
        power = self.u * shortfall ** (self.u - 2) * (shortfall > 0)
        return power * shortfall, (self.u - 1) * power
