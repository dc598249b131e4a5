"""The learners `src` and `sparrow`, which write each row as a sparse sum of training rows."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field

from qcsvm.baselines.predictors import Coded, Epsilon, LocalRegression, Order, SparseRepresentation
from qcsvm.baselines.solvers.pursuit import Dictionary
from qcsvm.core.arrays import Matrix
from qcsvm.core.examples import Examples
from qcsvm.core.learner import CLASSES_ONLY, Fit
from qcsvm.core.records import NotNegative
from qcsvm.svm.vector_learner import Fold, Shape, VectorLearner


class CodeLearner(VectorLearner):
    """The base of learners that store the training rows, and find a sparse code to predict."""

    epsilon: Epsilon = 0.05
    """The residual that a sparse code may leave, as a share of the row's norm."""
    tolerance: Annotated[float, Field(ge=1e-12, lt=1)] = 1e-6
    """A sparse code counts as optimal once its relative duality gap is at most this."""

    @abstractmethod
    def predictor(self, examples: Examples, targets: Matrix) -> Coded: ...

    def memory(self, shape: Shape, capacity: int) -> int:
        return 24 * shape.train**2 + 3 * shape.dense_bytes

    def certificate(self) -> str:
        return "The duality gap is that of the worst sparse code among the held-out rows."

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        train, test = fold.matrices.train, fold.matrices.test
        examples = Examples.of(train)
        dictionary = fold.matrices.once.get("dictionary", lambda: Dictionary(train.evaluated()))
        codes = list(dictionary.codes(test.evaluated(), settings[0].epsilon))
        gap = max((code.gap for code in codes), default=None)
        for setting in settings:
            predictor = partial(setting.predictor, examples, fold.targets)
            outputs = predictor().from_codes(test, codes, dictionary)
            converged = (gap or 0) <= setting.tolerance
            yield Fit(outputs, len(train), len(train) * train.width, gap, converged, predictor)


class Src(CodeLearner):
    """Classify a row by the class whose training rows best reconstruct it in a sparse sum."""

    name = "src"
    tasks = CLASSES_ONLY

    def predictor(self, examples: Examples, targets: Matrix) -> SparseRepresentation:
        return SparseRepresentation(examples=examples, targets=targets, epsilon=self.epsilon)


class Sparrow(CodeLearner):
    """Regress by a polynomial fitted to the few training rows that best reconstruct a row."""

    name = "sparrow"
    tasks = ("regression",)
    path_keys = frozenset({"order", "lambda"})
    order: Order = "constant"
    """The order of the polynomial that is fitted around each row."""
    ridge: NotNegative = Field(0.0, alias="lambda")
    """The ridge penalty on the polynomial's slopes and curvatures."""

    def parameters(self) -> dict[str, Any]:
        values = super().parameters()
        if self.order == "constant":
            del values["lambda"]
        return values

    def predictor(self, examples: Examples, targets: Matrix) -> LocalRegression:
        options = self.model_dump(include={"epsilon", "order", "ridge"})
        return LocalRegression(examples=examples, targets=targets, **options)
