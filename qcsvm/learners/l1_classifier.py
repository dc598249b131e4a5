"""The sparse classifiers of Yuan et al. (2010): min Σ ℓ(yᵢ(wᵀxᵢ + b)) + λ(‖w‖₁ + |b|)."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np

from qcsvm.learners.base import CLASSES_ONLY, Fit, Fold
from qcsvm.learners.linear import LinearLearner
from qcsvm.learners.solvers.l1_margin import solve_l1, with_constant


class L1Classifier(LinearLearner):
    """A linear classifier with an ℓ1 penalty. LIBLINEAR's C is 1/λ."""

    name = "l1_classifier"
    tasks = CLASSES_ONLY
    loss: Literal["logistic", "hinge", "squared_hinge"] = "logistic"
    """The hinge is a linear program, and much the slowest."""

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
