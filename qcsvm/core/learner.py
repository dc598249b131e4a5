"""What every method shares: a learner's setting, the trainer that fits it, and the fit.

There are two trainers. `svm.protocol.VectorTrainer` fits learners on feature vectors, and
`anomaly.trainer.PatchTrainer` fits learners on the patches of photos. Both give a `Fit`, so the
search over a grid never asks which of them it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from qcsvm.core.arrays import Indices, Matrix
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.folds import Folds
from qcsvm.core.labels import Task
from qcsvm.core.memory import Budget
from qcsvm.core.records import Choice, Stored
from qcsvm.core.rows import Rows
from qcsvm.core.steps import Transform

CLASSES_ONLY: tuple[Task, ...] = ("inspection", "classification")


@dataclass(frozen=True)
class Prediction:
    """A model's scores of some examples, as (examples, outputs), and their heat maps if any."""

    outputs: Matrix
    maps: tuple[DefectMap, ...] | None = None  # one for each row


class Predictor(Stored):
    """A fitted model that computes scores from features, and is stored in the model file."""

    has_maps: ClassVar[bool] = False

    @abstractmethod
    def outputs(self, rows: Rows) -> Matrix:
        """Return the scores of feature rows, in the shape (rows, columns of the targets)."""

    def predict(self, rows: Rows) -> Prediction:
        """Return the scores of feature rows, with a heat map for each if the model gives maps."""
        return Prediction(self.outputs(rows))


@dataclass(frozen=True)
class Fit:
    """One setting fitted on one fold: its scores of the held-out rows, and its predictor."""

    outputs: Matrix  # (held-out rows, outputs)
    nonzeros: int  # the number of support vectors, or of weights that are not zero
    size: int  # how many stored numbers one prediction reads
    gap: float | None  # the relative duality gap, or None if the learner optimises nothing
    converged: bool
    # Building a predictor copies its support vectors, so it is built only when it is asked for.
    predictor: Callable[[], Predictor]
    maps: tuple[DefectMap, ...] = ()  # one for each held-out row, if the learner gives maps
    # Training rows that are labelled good, but look so defective that the fit left them out.
    suspects: tuple[int, ...] = ()
    support: Indices | None = None  # of a kernel model: the training row of each of its vectors


class Learner(Choice):
    """One setting of a learning method, with a single value for each of its parameters."""

    tasks: ClassVar[tuple[Task, ...]] = (*CLASSES_ONLY, "regression")
    # Settings that differ only in these keys form a family, and share work when they are fitted.
    path_keys: ClassVar[frozenset[str]] = frozenset()
    needs_defects: ClassVar[bool] = True
    uses_defects: ClassVar[bool] = True
    takes_tokens: ClassVar[bool] = False
    # A grid counts a score at or above this as `defective`, since no limits are placed yet.
    boundary: ClassVar[float] = 0.0

    def family(self) -> dict[str, Any]:
        """Return the parameters that must be equal for settings to share work in fitting."""
        return {key: value for key, value in self.parameters().items() if key not in self.path_keys}

    def place(self) -> tuple[Any, ...]:
        """Return the key that sorts settings into fitting order, the most regularised first."""
        return ()

    def flexibility(self) -> float:
        """Return how weakly the setting is regularised. In a tie, the lowest value is chosen."""
        return 0.0

    def loss_name(self) -> str | None:
        """Return the name of the setting's loss, or None if the learner offers no choice of one."""
        return self.parameters().get("loss")

    def timing_key(self) -> str | None:
        """Return a key that predictors share if their time is proportional to their size.

        Only one predictor of each key and size is then timed. None means that each is timed.
        """
        return None

    def certificate(self) -> str:
        """Return a sentence that says what this learner's duality gap proves."""
        return "The duality gap bounds how far the objective is from its optimum."


@dataclass(frozen=True)
class Allowance:
    """How much of the machine the fits of one trainer may use, within the memory budget."""

    workers: int  # how many folds are fitted at the same time
    # The most rows of a Gram matrix that are held at once. None means that all of it fits.
    capacity: int | None = None


# Given the settings of one family and a fold's number, a fitter yields a fit for each setting.
Fitter = Callable[[Sequence[Any], int], Iterator[Fit]]


class Trainer(ABC):
    """The base of classes that hold training examples and folds, and fit learners on them."""

    folds: Folds

    @abstractmethod
    def on_folds(self, folds: Folds, jobs: int) -> Self:
        """Return a trainer of the same examples, divided into other folds."""

    @abstractmethod
    def allowance(self, learners: Sequence[Any], budget: Budget, jobs: int) -> Allowance:
        """Plan the learners' fits within the memory budget, or refuse them if they cannot fit."""

    @abstractmethod
    def fitter(self, allowance: Allowance, jobs: int = 1) -> Fitter:
        """Return a function that fits settings on folds, and keeps the work that they share."""

    @abstractmethod
    def inputs(self, rows: Indices, fold: int) -> Any:
        """Return some examples in the form that the predictor of a fold takes."""

    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """Return all that the fits depend on, apart from the examples, folds and settings."""

    @property
    def held_bytes(self) -> int:
        """The memory that the training examples take, in bytes."""
        return 0

    @property
    def bytes_of_results(self) -> int:
        """The memory that the out-of-fold results of one setting take, in bytes."""
        return 2 * len(self.folds.repeats) * self.folds.targets.nbytes

    def settings_of(self, learner: Any) -> Sequence[Learner]:
        """Return the settings that a learner stands for, with values in place of each `auto`."""
        return [learner]

    def transforms(self, fold: int) -> tuple[Transform, ...]:
        """Return the preprocessing steps that were fitted on the training rows of a fold."""
        return ()

    def fit(self, learner: Learner, fold: int) -> Fit:
        """Fit a single setting on a single fold."""
        return next(self.fitter(Allowance(workers=1))([learner], fold))
