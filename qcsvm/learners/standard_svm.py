"""The textbook SVM: the hinge loss, and a bias term."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from qcsvm.learners.base import Fit, Fold, Shape
from qcsvm.learners.kernel import MarginLearner
from qcsvm.learners.solvers.biased import biased_path, centre


class StandardSvm(MarginLearner):
    """The SVM with a bias term, solved by LIBSVM on the shared Gram matrix."""

    name = "standard_svm"
    path_keys = frozenset({"C"})

    def place(self) -> tuple[Any, ...]:
        return (self.C,)

    def memory(self, shape: Shape, capacity: int) -> int:
        return 8 * shape.train * (capacity + 2 * shape.total) + 200_000_000

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        first = settings[0]
        gram = fold.matrices.gram(first.formula)
        kernel = gram.block(np.arange(gram.size))
        means = centre(kernel)
        paths = []
        for signs in fold.targets.T:
            costs = [setting.C * first.row_weights(signs) for setting in settings]
            paths.append(biased_path(kernel, means, signs, costs, first.stopping))
        for setting, *solutions in zip(settings, *paths, strict=True):
            yield setting.fit_of(fold, gram, solutions)
