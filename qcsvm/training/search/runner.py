"""Running a task, here or on a cluster's worker."""

import math
import threading
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from qcsvm.core.arrays import Matrix
from qcsvm.core.kernels.matrices import SharedDistances
from qcsvm.core.threads import Once, one_blas_thread
from qcsvm.learners.base import Fit, Fold, Learner
from qcsvm.model.defect_map import DefectMap
from qcsvm.training.search.budget import Allowance
from qcsvm.training.search.features import Features
from qcsvm.training.search.folds import REFIT
from qcsvm.training.search.kept_fits import kept_fit
from qcsvm.training.search.plan import Task

_SIMILAR_SIZES = 1.5
# From so many numbers a prediction waits for memory, and its time grows in step with them.
_LARGE = 2_000_000


@dataclass(frozen=True)
class Outcome:
    """What is kept of one setting's fit on one fold."""

    outputs: Matrix
    nonzeros: int
    size: int
    gap: float | None
    converged: bool
    seconds_a_row: float | None  # measured in the first fold only
    maps: tuple[DefectMap, ...] = ()


class _PipelineMatrices:
    """The matrices of one pipeline: those that its folds share, and the latest folds' own."""

    def __init__(self, features: Features, allowance: Allowance, jobs: int) -> None:
        self._features, self._capacity = features, allowance.capacity
        self._shared = None
        if features.are_views:
            folds = [features.of_fold(fold) for fold in features.column_transforms]
            self._shared = SharedDistances(folds, jobs, allowance.workers)
        self._slot: Callable[[int], Once] = lru_cache(allowance.workers)(lambda _: Once())

    def fold(self, number: int) -> Fold:
        return self._slot(number).get(
            "fold", lambda: self._features.fold(number, self._shared, self._capacity)
        )


class TaskRunner:
    """All that tasks need. A cluster's worker gets it once, without the matrices."""

    def __init__(
        self,
        all_features: Sequence[Features],
        allowances: Sequence[Allowance],
        jobs: int,
        keeps_fits: bool = False,
    ) -> None:
        self.all_features, self.allowances, self._jobs = all_features, allowances, jobs
        self._lock, self._timings, self._refits = threading.Lock(), Once(), Once()
        self._keeps_fits = keeps_fits
        self._current: tuple[int, _PipelineMatrices] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskRunner, (self.all_features, self.allowances, 1)

    def _fold(self, features: int, fold: int) -> Fold:
        with self._lock:
            if self._current is None or self._current[0] != features:
                parts = self.all_features[features], self.allowances[features], self._jobs
                self._current = features, _PipelineMatrices(*parts)
            matrices = self._current[1]
        return matrices.fold(fold)

    def run(self, task: Task) -> list[Outcome]:
        fold = self._fold(task.features, task.fold)
        return [
            Outcome(
                fit.outputs,
                fit.nonzeros,
                fit.size,
                fit.gap,
                fit.converged and bool(np.isfinite(fit.outputs).all()),
                self._seconds(task, fit, fold) if task.fold == 0 and fit.converged else None,
                fit.maps,
            )
            for fit in self._fits(task.features, task.fold, task.learners)
        ]

    def _fits(self, place: int, fold: int, learners: Sequence[Learner]) -> Iterator[Fit]:
        features = self.all_features[place]
        if self._keeps_fits and features.grids is not None:
            return (kept_fit(features, fold, learner) for learner in learners)
        return learners[0].path(learners, self._fold(place, fold))

    def _seconds(self, task: Task, fit: Fit, fold: Fold) -> float:
        """Of alike predictors, one of about each size is built and timed."""
        alike = task.learners[0].timing_key()
        if alike is None or not fit.size:
            return _seconds_a_row(fit, fold)
        key = task.features, alike, round(math.log(min(fit.size, _LARGE), _SIMILAR_SIZES))
        return fit.size * self._timings.get(key, lambda: _seconds_a_row(fit, fold) / fit.size)

    def refit(self, features: int, learner: Learner) -> Fit:
        with one_blas_thread:
            key = features, repr(learner)
            return self._refits.get(key, lambda: next(self._fits(features, REFIT, [learner])))


def _seconds_a_row(fit: Fit, fold: Fold) -> float:
    predictor, row = fit.predictor(), fold.held_out.take(slice(1))
    return min(timeit.Timer(lambda: predictor.outputs(row)).repeat(3, 1))
