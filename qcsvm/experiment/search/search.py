"""Cross-validating every setting of a grid, and resuming that after an interruption."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.core.cache import Cache
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.folds import Folds
from qcsvm.core.learner import Allowance, Fit, Learner
from qcsvm.core.memory import Budget
from qcsvm.core.progress import Progress, log
from qcsvm.core.records import fingerprint
from qcsvm.core.threads import ordered_map
from qcsvm.experiment.search.executors import run_on_cluster, run_on_threads
from qcsvm.experiment.search.features import Features
from qcsvm.experiment.search.plan import Task, grid_settings, plan_tasks
from qcsvm.experiment.search.runner import TaskRunner
from qcsvm.results.criteria import Criterion
from qcsvm.results.grid import CrossValidationResult, FoldResult, Setting

# For each setting, this holds its outcome on each split, by the split's number.
Fitted = list[dict[int, FoldResult]]


class Journal:
    """The finished tasks of a run, in a cache within its folder, so that the run can resume.

    A task is kept whole or not at all, because each of its fits starts from the one before it.
    """

    def __init__(self, folder: Path, data_identity: str) -> None:
        """Open the journal in a folder. `data_identity` is a hash of the training examples."""
        self._cache = Cache(data_identity, folder=folder)
        self.added: set[str] = set()  # the keys of the tasks that this run has finished itself

    def find(self, key: str) -> list[FoldResult] | None:
        """Return the outcomes of a task that was finished earlier, or None."""
        if (entries := self._cache.find(key)) is None:
            return None
        return [
            FoldResult(outputs, nonzeros, size, gap, True, seconds, tuple(map(DefectMap, maps)))
            for outputs, nonzeros, size, gap, seconds, maps in entries
        ]

    def add(self, key: str, outcomes: Sequence[FoldResult]) -> None:
        """Keep a task's outcomes, unless one is not certified: a failure is tried again."""
        if all(outcome.converged for outcome in outcomes):
            entries = []
            for each in outcomes:
                maps = tuple(defect_map.scores for defect_map in each.maps)
                facts = each.nonzeros, each.size, each.gap, each.seconds_a_row
                entries.append((each.outputs, *facts, maps))
            self._cache.put(key, tuple(entries))
            self.added.add(key)


class Search:
    """A grid of settings with the plan for fitting it. A grid beyond the budget is refused."""

    def __init__(
        self,
        all_features: Sequence[Features],
        learners: Sequence[Learner],
        jobs: int,
        budget: Budget,
        journal: Journal | None = None,
        client: Any = None,
    ) -> None:
        """Plan the search. `client` is that of a Dask cluster, if the fits are to run on one."""
        self.folds, self._journal, self._client = all_features[0].folds, journal, client
        self._all_features, trainers = all_features, [each.trainer for each in all_features]

        def allowances(budget: Budget) -> list[Allowance]:
            return [
                each.trainer.allowance(list(filter(each.pipeline.suits, learners)), budget, jobs)
                for each in all_features
            ]

        # Filling in an `auto` already takes memory, so a hopeless grid is refused before that.
        allowances(budget)
        self.settings = grid_settings(all_features, learners)
        result_bytes = [trainer.bytes_of_results for trainer in trainers]
        budget = budget.less(sum(result_bytes[setting.features] for setting in self.settings))
        self.budget = budget
        self.runner = TaskRunner(trainers, allowances(budget), jobs)
        self.fits = self.fits_from_journal = 0

        rows = len(self.folds.targets) * self.folds.copies
        capacity = min(each.capacity or rows for each in self.runner.allowances)
        self.is_short_of_memory = capacity < rows
        if self.is_short_of_memory:
            log.info(
                "The kernel matrix is above the memory budget, so its rows are computed on demand. "
                "An exact svm may have up to %s support vectors; for more, set nystrom.",
                f"{capacity:,}",
            )

    def run(
        self,
        criterion: Criterion,
        settings: Sequence[Setting] = (),
        ahead: Sequence[Callable[[], object]] = (),
    ) -> list[CrossValidationResult]:
        """Cross-validate the settings, which are by default those of the grid.

        `ahead` is later work that keeps its own result. It runs on the same threads as the fits.
        """
        settings, splits = settings or self.settings, range(len(self.folds.outer))
        fitted = self.fit(settings, splits, _Standings(self.folds, criterion).note, ahead)
        return [
            CrossValidationResult.of(setting, [done[x] for x in splits], self.folds, criterion)
            for setting, done in zip(settings, fitted, strict=True)
        ]

    def fit(
        self,
        settings: Sequence[Setting],
        splits: Sequence[int],
        note: Callable[[Task, Fitted], str] = lambda *_: "inner folds",
        ahead: Sequence[Callable[[], object]] = (),
    ) -> Fitted:
        """Fit each setting on each split. `note` gives the progress bar's text after a task."""
        workers = [allowance.workers for allowance in self.runner.allowances]
        tasks, key_of = plan_tasks(settings, splits, workers), self._journal_keys()
        outcomes: Fitted = [{} for _ in settings]

        def add(task: Task, fitted: Sequence[FoldResult]) -> None:
            for position, outcome in zip(task.positions, fitted, strict=True):
                outcomes[position][task.fold] = outcome

        missing, resumed = [], 0
        for task in tasks:
            if self._journal and (found := self._journal.find(key := key_of(task))):
                add(task, found)
                # A widened grid asks again for fits that this very run has made.
                resumed += 0 if key in self._journal.added else len(task.learners)
            else:
                missing.append(task)
        total, to_fit = (sum(len(task.learners) for task in some) for some in (tasks, missing))
        self.fits += total
        self.fits_from_journal += resumed
        if resumed:
            message = "Reusing %s of %s fits, which an earlier run in this folder finished."
            log.info(message, f"{resumed:,}", f"{total:,}")

        if self._client and missing:
            finished = run_on_cluster(self._client, self.runner, missing)
        else:
            finished = run_on_threads(self.runner, missing, ahead)
        with Progress("Fitting", to_fit, "fit") as progress:
            for task, fitted in finished:
                if self._journal:
                    self._journal.add(key_of(task), fitted)
                add(task, fitted)
                progress.advance(len(fitted), note(task, outcomes))
        return outcomes

    def refit(self, settings: Sequence[Setting]) -> list[Fit]:
        """Fit settings on all training rows, with the matrices of one pipeline at a time."""
        fits: dict[int, Fit] = {}
        # The last pipeline's distances are still in memory, so it goes first.
        for features in sorted({setting.features for setting in settings}, reverse=True):
            own = {n: x.learner for n, x in enumerate(settings) if x.features == features}
            refit = partial(self.runner.refit, features)
            workers = self.runner.allowances[features].workers
            fits |= zip(own, ordered_map(refit, own.values(), workers), strict=True)
        return [fits[place] for place in range(len(settings))]

    def _journal_keys(self) -> Callable[[Task], str]:
        """Return the function that gives a task's key: a hash of all that its fits depend on."""
        identities = [each.identity() for each in self._all_features] if self._journal else []

        def key_of(task: Task) -> str:
            settings = [(learner.name, learner.parameters()) for learner in task.learners]
            capacity = self.runner.allowances[task.features].capacity
            held_out = task.fold < self.folds.count, self.folds.test(task.fold)
            return fingerprint(identities[task.features], capacity, *held_out, settings)[:32]

        return key_of


class _Standings:
    """The cost of each setting on the first repeat's finished folds, for the progress bar."""

    def __init__(self, folds: Folds, criterion: Criterion) -> None:
        self._folds, self._criterion = folds, criterion
        # For each setting: minus the number of finished folds, and its cost on those.
        self._standings: dict[int, tuple[int, float]] = {}

    def note(self, task: Task, outcomes: Fitted) -> str:
        """Return a progress note with the lowest cost among the most advanced settings."""
        folds = self._folds
        if task.fold >= folds.count:
            return f"repeat {folds.outer[task.fold].repeat + 1} of {len(folds.repeats)}"
        if np.ptp(folds.targets) == 0:
            return ""
        for position, learner in zip(task.positions, task.learners, strict=True):
            done = [fold for fold in outcomes[position] if fold < folds.count]
            outputs = np.concatenate([outcomes[position][fold].outputs for fold in done])
            outputs -= learner.boundary
            rows = np.concatenate([folds.test(fold) for fold in done])
            cost = self._criterion.costs(outputs, folds.targets[rows], folds.parts[rows]).mean()
            self._standings[position] = -len(done), cost
        return f"best so far {self._criterion.spelt(min(self._standings.values())[1])}"
