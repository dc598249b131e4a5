"""What a loss must say of itself."""

from abc import ABC, abstractmethod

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
