"""The loss functions of section 3 of the paper, with the conjugates that define their duals."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, logit

from qcsvm.core.arrays import Vector


class Loss(ABC):
    """A convex loss ℓ of the margin m = y·f(x), which the paper writes as v(f(x), y).

    The dual variables are α = cost·a, where a lies between 0 and `upper`. Every loss here is finite
    everywhere, so it meets the condition (QC). By Theorem 2 the duality gap then closes.
    """

    upper: float
    # This is true of a loss that is never zero, with which every row is a support vector.
    is_dense = False

    @abstractmethod
    def value(self, margins: Vector) -> Vector:
        """Return the loss ℓ(m) of each margin."""

    @abstractmethod
    def conjugate(self, a: Vector) -> Vector:
        """Return the convex conjugate ℓ*(−a) = sup over m of −a·m − ℓ(m), for 0 ≤ a ≤ `upper`.

        With a = αᵢ/C, this is the term (v(·, yᵢ))*(−Pᵢ/C) of the paper's equation (4).
        """

    @abstractmethod
    def conjugate_derivatives(self, a: Vector) -> tuple[Vector, Vector]:
        """Return the first and second derivatives of ℓ*(−a) by a, for 0 < a < `upper`."""

    @property
    def quadratic_dual(self) -> float | None:
        """The q with ℓ*(−a) = q·a²/2 − a, or None if the dual is not a quadratic program."""
        return None

    @property
    def suits_newton(self) -> bool:
        """Whether the loss is smooth enough for Newton's method on the primal to do well."""
        return False

    def derivatives(self, margins: Vector) -> tuple[Vector, Vector]:
        """Return −ℓ'(m) and ℓ''(m) for each margin. Only Newton's method needs them."""
        raise NotImplementedError(f"{type(self).__name__} has no second derivative")


@dataclass(frozen=True)
class Hinge(Loss):
    """The hinge loss (1 − margin)₊ of equation (7), in section 3.1 of the paper.

    Its conjugate is ℓ*(−a) = −a for 0 ≤ a ≤ 1. That gives the dual (D_hl) of equation (8):

        minimise  ½ Σ αᵢαⱼyᵢyⱼKᵢⱼ − Σ αᵢ  over  0 ≤ αᵢ ≤ C
    """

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
    """The loss (1 − margin)₊ᵘ for an exponent u > 1: equation (9), in section 3.2 of the paper.

    Its conjugate is ℓ*(−a) = (u − 1)·(a/u)^(u/(u−1)) − a for a ≥ 0. That gives (D^u_ghl):

        minimise  ½ Σ αᵢαⱼyᵢyⱼKᵢⱼ + (u − 1)/(C·uᵘ)^(1/(u−1)) · Σ αᵢ^(u/(u−1)) − Σ αᵢ  over  αᵢ ≥ 0

    The middle term is Σ αᵢ²/(4C) in (D²_ghl), and 2/√(27C) · Σ αᵢ^(3/2) in (D³_ghl).
    """

    u: float
    upper = np.inf

    def value(self, margins: Vector) -> Vector:
        shortfall = np.maximum(1.0 - margins, 0.0)
        return shortfall * shortfall ** (self.u - 1)

    def _shortfall(self, a: Vector) -> Vector:
        """Return the value of 1 − margin at which the loss has the slope −a."""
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
    """The logistic loss ln(1 + exp(−margin)), which is not in the paper."""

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
