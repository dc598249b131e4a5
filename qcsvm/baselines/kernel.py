"""Kernel baselines: the textbook SVM with a bias term, kernel least squares and kernel lasso."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from qcsvm.baselines.solvers.biased_svm import biased_path, centre
from qcsvm.baselines.solvers.lasso import by_homotopy, lasso_path
from qcsvm.baselines.solvers.least_squares import KernelDesign, shifted_solver
from qcsvm.core.learner import Fit
from qcsvm.svm.certificate import LinearSolution, relative_gap
from qcsvm.svm.kernel_learner import KernelLearner, MarginLearner
from qcsvm.svm.vector_learner import Fold, Penalised, Shape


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


class Rlsc(KernelLearner, Penalised):
    """Kernel least squares with a ridge penalty λ. Every training row is a support vector."""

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


class KernelLasso(KernelLearner, Penalised):
    """Kernel least squares with an ℓ1 penalty λ. The larger λ, the fewer vectors are kept."""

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
