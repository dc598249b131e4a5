"""What SRC and SPARROW share: one sparse code for each held-out row."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Self

from pydantic import Field

from qcsvm.core.arrays import Matrix
from qcsvm.core.pursuit import Dictionary
from qcsvm.learners.base import Fit, Fold, Learner, Shape
from qcsvm.model.coded import Coded, Epsilon
from qcsvm.model.predictor import Examples


class CodeLearner(Learner):
    epsilon: Epsilon = 0.05
    """The residual that a code may leave, over the row's norm. 0 is plain basis pursuit."""
    tolerance: Annotated[float, Field(ge=1e-12, lt=1)] = 1e-6
    """The relative duality gap that certifies a code."""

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
