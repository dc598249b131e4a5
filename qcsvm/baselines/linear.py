"""Linear baselines: ridge regression, the lasso, the elastic net and an ℓ1 classifier."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np

from qcsvm.baselines.solvers.l1_margin import solve_l1, with_constant
from qcsvm.baselines.solvers.lasso import by_coordinate_descent, lasso_path
from qcsvm.baselines.solvers.least_squares import MOST_TO_FACTORISE, FeatureDesign, ridge_path
from qcsvm.core.learner import CLASSES_ONLY, Fit
from qcsvm.core.records import NotNegative
from qcsvm.core.rows import column_moments
from qcsvm.svm.certificate import LinearSolution
from qcsvm.svm.predictor import Linear
from qcsvm.svm.vector_learner import Fold, Penalised, Shape


def design_of(fold: Fold) -> FeatureDesign:
    """Return a fold's training features as the centred matrix X of a least-squares problem."""
    return FeatureDesign(fold.matrices.train.evaluated())


class LinearLearner(Penalised):
    """The base of learners whose model is f(x) = wᵀx + b, with a penalty on the weights w."""

    def memory(self, shape: Shape, capacity: int) -> int:
        return 3 * shape.dense_bytes + 40 * min(shape.train, shape.width, MOST_TO_FACTORISE) ** 2

    def fit_of(self, fold: Fold, solutions: Sequence[LinearSolution]) -> Fit:
        """Score a fold's held-out rows with a solution for each target column, as a `Fit`."""
        predictor = Linear(
            weights=np.array([solution.weights for solution in solutions]),
            bias=np.array([solution.bias for solution in solutions]),
        )
        gap = max(solution.gap for solution in solutions)
        count = int(np.count_nonzero(predictor.weights))
        outputs = predictor.outputs(fold.matrices.test)
        return Fit(outputs, count, count, gap, gap <= self.tolerance, lambda: predictor)


class Ridge(LinearLearner):
    """Linear least squares with a penalty λ on the squared norm of the weights."""

    name = "ridge"

    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        rows = probe.matrices.train
        # The path starts at the trace of XᵀX, which no eigenvalue exceeds.
        return len(rows) * rows.scale**2 * float(column_moments(rows)[1].sum()), 19

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        path = ridge_path(design_of(fold), fold.targets, [setting.weight for setting in settings])
        for setting, solutions in zip(settings, path, strict=True):
            yield setting.fit_of(fold, solutions)


class Lasso(LinearLearner):
    """Linear least squares with an ℓ1 penalty λ, which sets most weights to zero."""

    name = "lasso"

    def penalties(self) -> tuple[float, float]:
        """Return the λ and the ρ of the objective ½‖y − Xw − b‖² + λ‖w‖₁ + ½ρ‖w‖²."""
        return self.weight, 0.0

    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        design, centred = design_of(probe), probe.targets - probe.targets.mean(axis=0)
        # From this λ upwards, every weight is zero.
        largest = max(np.abs(design.correlations(column)).max() for column in centred.T)
        return largest / 2, 11

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        design, first = design_of(fold), settings[0]
        l1, l2 = [setting.penalties()[0] for setting in settings], first.penalties()[1]
        paths = [
            lasso_path(design, targets, l1, l2, by_coordinate_descent, first.stopping)
            for targets in fold.targets.T
        ]
        for setting, *solutions in zip(settings, *paths, strict=True):
            yield setting.fit_of(fold, solutions)


class ElasticNet(Lasso):
    """The lasso with an added ridge penalty, which keeps correlated features together."""

    name = "elastic_net"
    lambda2: NotNegative = 1.0
    """The weight of the ridge penalty, which is on the squared norm of the weights."""

    def penalties(self) -> tuple[float, float]:
        return self.weight / 2, self.lambda2


class L1Classifier(LinearLearner):
    """A linear classifier with an ℓ1 penalty. LIBLINEAR's C is 1/λ."""

    name = "l1_classifier"
    tasks = CLASSES_ONLY
    loss: Literal["logistic", "hinge", "squared_hinge"] = "logistic"
    """The loss function. The hinge needs a linear program, and is much the slowest."""

    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        centred = probe.targets - probe.targets.mean(axis=0)
        return float(np.abs(probe.matrices.train.evaluated().T @ centred).max()) / 4, 9

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        values = with_constant(fold.matrices.train.evaluated())
        for setting in settings:
            solutions = [
                solve_l1(values, signs, setting.loss, setting.weight, setting.stopping)
                for signs in fold.targets.T
            ]
            yield setting.fit_of(fold, solutions)
