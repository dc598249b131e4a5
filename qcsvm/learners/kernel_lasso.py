"""The lasso on kernels: min ½‖y − Kc − b‖² + λ‖c‖₁."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from qcsvm.learners.base import Fit, Fold, Penalised, Shape
from qcsvm.learners.kernel import KernelLearner
from qcsvm.learners.solvers.designs import KernelDesign
from qcsvm.learners.solvers.lasso import by_homotopy, lasso_path


class KernelLasso(KernelLearner, Penalised):
    """A kernel model whose number of vectors falls as λ rises."""

    name = "kernel_lasso"
    path_keys = Penalised.path_keys

    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        gram = probe.matrices.gram(self.formula, 256)
        centred = probe.targets - probe.targets.mean(axis=0)
        return max(np.abs(gram.apply(column)).max() for column in centred.T) / 10, 10

    def memory(self, shape: Shape, capacity: int) -> int:
        return 8 * shape.train * 4 * shape.total

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        gram = fold.matrices.gram(settings[0].formula, fold.matrices.size)
        design, weights = KernelDesign(gram), [setting.weight for setting in settings]
        paths = [
            lasso_path(design, targets, weights, 0.0, by_homotopy, settings[0].stopping)
            for targets in fold.targets.T
        ]
        for setting, *solutions in zip(settings, *paths, strict=True):
            yield setting.fit_of(fold, gram, solutions)
