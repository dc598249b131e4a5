"""The loss of logistic regression."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, logit

from qcsvm.core.arrays import Vector
from qcsvm.losses.base import Loss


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
