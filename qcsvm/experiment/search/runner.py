"""Running one task of the search, on a thread of this process or on a cluster's worker."""

import math
import threading
import timeit
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qcsvm.core.folds import REFIT
from qcsvm.core.learner import Allowance, Fit, Fitter, Learner, Trainer
from qcsvm.core.progress import log
from qcsvm.core.steps import NoFeaturesError
from qcsvm.core.threads import Once, one_blas_thread
from qcsvm.experiment.search.plan import Task
from qcsvm.results.grid import FoldResult

# Predictors whose sizes differ by less than this factor are timed only once.
_SIMILAR_SIZES = 1.5
# A predictor that reads more numbers than this waits for memory, so its time is proportional to
# its size. All such predictors are scaled from one timing.
_LARGE_SIZE = 2_000_000


class TaskRunner:
    """Fits the tasks of a grid search, keeping the matrices and timings that the fits share."""

    def __init__(
        self, trainers: Sequence[Trainer], allowances: Sequence[Allowance], jobs: int
    ) -> None:
        self.trainers, self.allowances, self._jobs = trainers, allowances, jobs
        self._lock, self._timings, self._refits = threading.Lock(), Once(), Once()
        self._warnings = Once()
        self._current: tuple[int, Fitter] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A cluster's worker gets the examples, and computes its own matrices from them.
        return TaskRunner, (self.trainers, self.allowances, 1)

    def run(self, task: Task) -> list[FoldResult]:
        """Fit the task's settings on its fold, and return what the search keeps of each fit."""
        folds = self.trainers[task.features].folds
        try:
            return [
                FoldResult(
                    fit.outputs,
                    int(fit.nonzeros),
                    int(fit.size),
                    fit.gap,
                    bool(fit.converged and np.isfinite(fit.outputs).all()),
                    self._seconds_a_row(task, fit) if task.fold == 0 and fit.converged else None,
                    fit.maps if task.fold < folds.count else (),
                )
                for fit in self._fitter(task.features)(task.learners, task.fold)
            ]
        except NoFeaturesError as error:
            # The first repeat had features on every fold, so only these fits are given up.
            message = "Some fits of a further repeat or of inner folds are not certified. %s"
            self._warnings.get(task.features, partial(log.warning, message, error))
            outputs = np.zeros_like(folds.targets[folds.test(task.fold)])
            return [FoldResult(outputs, 0, 0, None, False, None)] * len(task.learners)

    def refit(self, features: int, learner: Learner) -> Fit:
        """Fit a setting on all training rows. A second call returns the same fit."""
        with one_blas_thread:
            return self._refits.get(
                (features, repr(learner)), lambda: next(self._fitter(features)([learner], REFIT))
            )

    def _fitter(self, features: int) -> Fitter:
        """Return a pipeline's fitter. Only the latest is kept, which frees the others' matrices."""
        with self._lock:
            if self._current is None or self._current[0] != features:
                fitter = self.trainers[features].fitter(self.allowances[features], self._jobs)
                self._current = features, fitter
            return self._current[1]

    def _seconds_a_row(self, task: Task, fit: Fit) -> float:
        """Return the time that the fit's predictor takes to score one example."""
        trainer = self.trainers[task.features]

        def measured() -> float:
            predictor = fit.predictor()
            row = trainer.inputs(trainer.folds.test(task.fold)[:1], task.fold)
            return min(timeit.Timer(lambda: predictor.outputs(row)).repeat(3, 1))

        timing_key = task.learners[0].timing_key()
        if timing_key is None or not fit.size:
            return measured()
        size_class = round(math.log(min(fit.size, _LARGE_SIZE), _SIMILAR_SIZES))
        key = task.features, timing_key, size_class
        return fit.size * self._timings.get(key, lambda: measured() / fit.size)
