"""Rifkin's regularised least-squares classification: min ‖y − Kc‖² + λ·cᵀKc."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from qcsvm.core.gap import relative_gap
from qcsvm.learners.base import Fit, Fold, Penalised, Shape
from qcsvm.learners.kernel import KernelLearner
from qcsvm.learners.solvers.lasso import LinearSolution
from qcsvm.learners.solvers.ridge import shifted_solver


class Rlsc(KernelLearner, Penalised):
    """Kernel least squares. One factorisation serves every λ; every row is a support vector."""

    name = "rlsc"
    path_keys = Penalised.path_keys

    def penalty_range(self, probe: Fold) -> tuple[float, int]:
        return 10 * float(probe.matrices.gram(self.formula, 1).diagonal.mean()), 16

    def memory(self, shape: Shape, capacity: int) -> int:
        return 8 * shape.train * 6 * shape.total

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        gram = fold.matrices.gram(settings[0].formula, fold.matrices.size)
        solve = shifted_solver(gram.block(np.arange(gram.size)))
        for setting in settings:
            solutions, weight = [], setting.weight
            for targets in fold.targets.T:
                c = solve(targets, weight)
                values = gram.apply(c)
                primal = ((targets - values) ** 2).sum() + weight * c @ values
                dual = weight * c @ (2 * targets - values - weight * c)
                solutions.append(LinearSolution(c, 0.0, relative_gap(primal, dual)))
            yield setting.fit_of(fold, gram, solutions)
