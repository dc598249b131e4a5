"""The lasso: min ½‖y − Xw − b‖² + λ‖w‖₁."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from qcsvm.learners.base import Fit, Fold
from qcsvm.learners.linear import LinearLearner, design_of
from qcsvm.learners.solvers.lasso import by_coordinate_descent, lasso_path


class Lasso(LinearLearner):
    """Least squares with few weights that are not zero."""

    name = "lasso"

    def penalties(self) -> tuple[float, float]:
        """The λ and the ρ of ½‖y − Xw − b‖² + λ‖w‖₁ + ½ρ‖w‖²."""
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
