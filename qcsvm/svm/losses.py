"""What a loss must say of itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, logit

from qcsvm.core.arrays import Vector


class Loss(ABC):
    """A convex loss ℓ of the margin m = y·f(x).

    The dual variables are α = cost·a, where a lies between 0 and `upper`.
    """

    upper: float
    # Whether it is nowhere zero, so that every row is a support vector.
    is_dense = False

    @abstractmethod
    def value(self, margins: Vector) -> Vector: ...

    @abstractmethod
    def conjugate(self, a: Vector) -> Vector:
        """ℓ*(−a) = sup over m of −a·m − ℓ(m), for a within its bounds."""

    @abstractmethod
    def conjugate_derivatives(self, a: Vector) -> tuple[Vector, Vector]:
        """The first two derivatives of `conjugate`, for a strictly within its bounds."""

    @property
    def quadratic_dual(self) -> float | None:
        """The q for which `conjugate` is q·a²/2 − a, if there is one."""
        return None

    @property
    def suits_newton(self) -> bool:
        """Whether Newton's method on the primal is known to do well; see `derivatives`."""
        return False

    def derivatives(self, margins: Vector) -> tuple[Vector, Vector]:
        """Minus the slope, and the curvature. Only Newton's method needs them."""
        raise NotImplementedError(f"{type(self).__name__} has no second derivative")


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


@dataclass(frozen=True)
class Logistic(Loss):
    """ln(1 + exp(−margin))"""

    upper = 1.0
    is_dense = True

    def value(self, margins: Vector) -> Vector:
        return np.logaddexp(0.0, -margins)

    def conjugate(self, a: Vector) -> Vector:
        return -entr(a) - entr(1 - a)

    def conjugate_derivatives(self, a: Vector) -> tuple[Vector, Vector]:
        return logit(a), 1 / (a * (1 - a))

    @property
    def suits_newton(self) -> bool:
        return True

    def derivatives(self, margins: Vector) -> tuple[Vector, Vector]:
        negative_slopes = expit(-margins)
        return negative_slopes, negative_slopes * expit(margins)


LOSSES: dict[str, Loss] = {
    "hinge": Hinge(),
    "squared_hinge": GeneralizedHinge(2.0),
    "cubic_hinge": GeneralizedHinge(3.0),
    "logistic": Logistic(),
}
