"""The learners that take one vector of features for each example, and the fold that they get."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.learner import Fit, Learner
from qcsvm.core.records import Count, Positive
from qcsvm.svm.kernels.matrices import Matrices
from qcsvm.svm.solvers.base import StoppingCriteria

PositiveOrAuto = Positive | Literal["auto"]


@dataclass(frozen=True)
class Fold:
    matrices: Matrices
    targets: Matrix  # of the training rows alone
    weights: Vector | float = 1.0  # of each training row, in the svm's loss
    seed: int = 0  # for the random draws of a fit


@dataclass(frozen=True)
class Shape:
    """The size of a fold, known before any of its matrices is built."""

    train: int
    total: int
    width: int
    dense_bytes: int  # of the features in float64; sparse ones stay sparse


class VectorLearner(Learner):
    """A learner that takes one vector of features for each example."""

    uses_distances: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        """Yield a fit for each setting of one family. The settings are sorted by their `place`."""

    @abstractmethod
    def memory(self, shape: Shape, capacity: int) -> int:
        """Return the bytes that `path` needs if it holds `capacity` rows of a Gram matrix."""

    def resolved(self, probe: Callable[[], Fold]) -> Sequence[Self]:
        """Return the settings that this one stands for on the data, with each `auto` filled in."""
        return [self]


class Iterative(Learner):
    tolerance: Annotated[float, Field(ge=1e-12, lt=1)] = 1e-6
    """The relative duality gap that certifies a fit."""
    max_iterations: Count = 1000
    """A fit that is not certified after this many rounds is marked, and never chosen."""

    @property
    def stopping(self) -> StoppingCriteria:
        return StoppingCriteria(self.tolerance, self.max_iterations)


class Penalised(Iterative, VectorLearner):
    path_keys = frozenset({"lambda"})
    penalty: PositiveOrAuto = Field("auto", alias="lambda")
    """The penalty's weight; `auto` gives a falling path."""

    @abstractmethod
    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        """Where an automatic path starts, and how many steps of 1, 2, 5 it falls."""

    @property
    def weight(self) -> float:
        assert self.penalty != "auto"
        return self.penalty

    def place(self) -> tuple[Any, ...]:
        return (-self.weight,)

    def flexibility(self) -> float:
        return 1 / self.weight

    def resolved(self, probe: Callable[[], Fold]) -> Sequence[Self]:
        if self.penalty != "auto":
            return [self]
        largest, count = self.penalty_range(probe())
        first = round(3 * np.log10(largest)) if largest > 0 else 0
        steps = (divmod(first - step, 3) for step in range(count))
        values = [float(f"{(1, 2, 5)[rest]}e{power}") for power, rest in steps]
        return [self.model_copy(update={"penalty": value}) for value in values]
