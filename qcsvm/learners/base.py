"""What a learner is."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.kernels.matrices import Matrices
from qcsvm.core.records import Choice, Count, Positive
from qcsvm.data.labels import Task
from qcsvm.features.pipeline import Pipeline
from qcsvm.learners.patch.examples import PatchFold
from qcsvm.learners.solvers.base import StoppingCriteria
from qcsvm.model.defect_map import DefectMap
from qcsvm.model.predictor import Predictor

CLASSES_ONLY: tuple[Task, ...] = ("inspection", "classification")
PositiveOrAuto = Positive | Literal["auto"]


@dataclass(frozen=True)
class Fold:
    matrices: Matrices
    targets: Matrix  # of the training rows alone
    weights: Vector | float = 1.0  # of each training row, in the svm's loss
    # Where the pipeline ends in `tokens`. The matrices then have no columns.
    patches: PatchFold | None = None

    @property
    def held_out(self) -> Any:
        """The held-out examples, as a predictor takes them."""
        return self.patches.test if self.patches else self.matrices.test


@dataclass(frozen=True)
class Shape:
    """The size of a fold, known before any of its matrices is built."""

    train: int
    total: int
    width: int
    dense_bytes: int  # of the features in float64; sparse ones stay sparse


@dataclass(frozen=True)
class Fit:
    outputs: Matrix  # at the held-out rows
    nonzeros: int  # vectors or weights
    size: int  # numbers that a prediction reads
    gap: float | None  # None where nothing is optimised
    converged: bool
    predictor: Callable[[], Predictor]
    maps: tuple[DefectMap, ...] = ()  # of the held-out rows
    suspects: tuple[int, ...] = ()  # training rows labelled good that it would not learn from


class Learner(Choice):
    """One setting of a learner. Settings that differ only in `path_keys` are fitted together."""

    tasks: ClassVar[tuple[Task, ...]] = (*CLASSES_ONLY, "regression")
    path_keys: ClassVar[frozenset[str]] = frozenset()
    uses_distances: ClassVar[bool] = False
    needs_defects: ClassVar[bool] = True
    uses_defects: ClassVar[bool] = True
    takes_tokens: ClassVar[bool] = False
    # The score from which a grid counts errors. Only where it is 0 do the classes part there.
    boundary: ClassVar[float] = 0.0
    # Completes "Raise resources.memory, …".
    memory_advice: ClassVar[str] = (
        "use fewer rows or a smaller data.size, or use an svm with an approximate kernel, such as "
        "nystrom: 1000"
    )

    @classmethod
    @abstractmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        """A fit for each setting. They come in the order of their `place`."""

    @abstractmethod
    def memory(self, shape: Shape, capacity: int) -> int:
        """The bytes that a path needs, where a Gram matrix may hold `capacity` rows."""

    def suits(self, pipeline: Pipeline) -> bool:
        return self.takes_tokens == pipeline.gives_tokens

    def family(self) -> dict[str, Any]:
        return {key: value for key, value in self.parameters().items() if key not in self.path_keys}

    def place(self) -> tuple[Any, ...]:
        """Sorts the settings of a family into paths, the most regularised first."""
        return ()

    def flexibility(self) -> float:
        """Among equally good settings of a learner, the one with the least is chosen."""
        return 0.0

    def resolved(self, probe: Callable[[], Fold]) -> Sequence[Self]:
        """The settings that an `auto` stands for, on the data that `probe` gives."""
        return [self]

    def timing_key(self) -> str | None:
        """The same for predictors whose time follows from their size; None to time each."""
        return None

    def certificate(self) -> str:
        return "The duality gap bounds how far the objective is from its optimum."


class Iterative(Learner):
    tolerance: Annotated[float, Field(ge=1e-12, lt=1)] = 1e-6
    """The relative duality gap that certifies a fit."""
    max_iterations: Count = 1000
    """A fit that is not certified after this many rounds is marked, and never chosen."""

    @property
    def stopping(self) -> StoppingCriteria:
        return StoppingCriteria(self.tolerance, self.max_iterations)


class Penalised(Iterative):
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
