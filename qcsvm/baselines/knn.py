"""The k-nearest-neighbours learner, for classes and for regression."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from qcsvm.baselines.predictors import Neighbours, nearest, vote
from qcsvm.core.arrays import slices
from qcsvm.core.examples import Examples
from qcsvm.core.learner import Fit
from qcsvm.core.records import Count
from qcsvm.svm.vector_learner import Fold, Shape, VectorLearner

_ROWS_PER_BLOCK = 128


class Knn(VectorLearner):
    """Predict the mean target of the k nearest training rows."""

    name = "knn"
    uses_distances = True
    path_keys = frozenset({"k", "weighted"})
    default_axes: ClassVar[dict[str, list[Any]]] = {"k": [1, 3, 5, 9, 15]}
    k: Count
    """The number of nearest training rows whose targets are averaged."""
    weighted: bool = False
    """Weigh each neighbour by 1/distance²."""

    def flexibility(self) -> float:
        return 1 / self.k

    def memory(self, shape: Shape, capacity: int) -> int:
        return 32 * _ROWS_PER_BLOCK * shape.train + shape.dense_bytes

    def certificate(self) -> str:
        return "Nothing is optimised, so there is nothing to certify."

    def _predictor(self, fold: Fold) -> Neighbours:
        examples = Examples.of(fold.matrices.train)
        return Neighbours(examples=examples, targets=fold.targets, **self.parameters())

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        matrices, count = fold.matrices, fold.matrices.size
        most = min(max(setting.k for setting in settings), count)
        order = np.empty((len(matrices.test), most), np.intp)
        distances = np.empty(order.shape)
        for part in slices(len(order), _ROWS_PER_BLOCK):
            block = matrices.distances(slice(None), slice(count + part.start, count + part.stop))
            order[part], distances[part] = nearest(np.ascontiguousarray(block.T), most)
        for setting in settings:
            k = setting.k
            outputs = vote(fold.targets, order[:, :k], distances[:, :k], setting.weighted)
            size = count * matrices.train.width
            yield Fit(outputs, count, size, None, True, partial(setting._predictor, fold))
