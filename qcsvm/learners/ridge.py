"""Ridge regression: min ‖y − Xw − b‖² + λ‖w‖²."""

from collections.abc import Iterator, Sequence
from typing import Self

from qcsvm.features.moments import column_moments
from qcsvm.learners.base import Fit, Fold
from qcsvm.learners.linear import LinearLearner, design_of
from qcsvm.learners.solvers.ridge import ridge_path


class Ridge(LinearLearner):
    """Least squares with small weights."""

    name = "ridge"

    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        rows = probe.matrices.train
        # The trace of XᵀX, which no eigenvalue exceeds.
        return len(rows) * rows.scale**2 * float(column_moments(rows)[1].sum()), 19

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        path = ridge_path(design_of(fold), fold.targets, [setting.weight for setting in settings])
        for setting, solutions in zip(settings, path, strict=True):
            yield setting.fit_of(fold, solutions)
