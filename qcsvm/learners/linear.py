"""What the linear learners share."""

from collections.abc import Sequence

import numpy as np

from qcsvm.learners.base import Fit, Fold, Penalised, Shape
from qcsvm.learners.solvers.designs import FeatureDesign
from qcsvm.learners.solvers.lasso import LinearSolution
from qcsvm.learners.solvers.ridge import MOST_TO_FACTORISE
from qcsvm.model.expansion import Linear


def design_of(fold: Fold) -> FeatureDesign:
    return FeatureDesign(fold.matrices.train.evaluated())


class LinearLearner(Penalised):
    def memory(self, shape: Shape, capacity: int) -> int:
        return 3 * shape.dense_bytes + 40 * min(shape.train, shape.width, MOST_TO_FACTORISE) ** 2

    def fit_of(self, fold: Fold, solutions: Sequence[LinearSolution]) -> Fit:
        predictor = Linear(
            weights=np.array([solution.weights for solution in solutions]),
            bias=np.array([solution.bias for solution in solutions]),
        )
        gap, count = (
            max(solution.gap for solution in solutions),
            np.count_nonzero(predictor.weights),
        )
        outputs = predictor.outputs(fold.matrices.test)
        return Fit(outputs, int(count), int(count), gap, gap <= self.tolerance, lambda: predictor)
