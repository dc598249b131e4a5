"""Cross-validating every setting of a grid, and resuming that after an interruption."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.core.cache import Cache
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.folds import Folds
from qcsvm.core.learner import Allowance, Learner
from qcsvm.core.memory import Budget
from qcsvm.core.progress import Progress, log
from qcsvm.core.records import fingerprint
from qcsvm.experiment.search.executors import run_on_cluster, run_on_threads
from qcsvm.experiment.search.features import Features
from qcsvm.experiment.search.plan import Task, grid_settings, plan_tasks
from qcsvm.experiment.search.runner import TaskRunner
from qcsvm.results.criteria import Criterion
from qcsvm.results.grid import CrossValidationResult, FoldResult, Setting


class Journal:
    """The finished tasks of a run, in a cache within its folder, so that the run can resume.

    A task is kept whole or not at all, because each of its fits starts from the one before it.
    """

    def __init__(self, folder: Path, data_identity: str) -> None:
        """Open the journal in a folder. `data_identity` is a hash of the training examples."""
        self._cache = Cache(data_identity, folder=folder)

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
        self.runner = TaskRunner(trainers, allowances(budget), jobs)
        self.fits_from_journal = 0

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
        settings = settings or self.settings
        workers = [allowance.workers for allowance in self.runner.allowances]
        tasks, key_of = plan_tasks(settings, self.folds.count, workers), self._journal_keys()
        outcomes = _Outcomes(settings, self.folds, criterion)
        missing = []
        for task in tasks:
            if found := self._journal and self._journal.find(key_of(task)):
                outcomes.add(task, found)
            else:
                missing.append(task)
        total, to_fit = (sum(len(task.learners) for task in some) for some in (tasks, missing))
        self.fits_from_journal += total - to_fit
        if to_fit < total:
            log.info("%s of %s fits are in the journal.", f"{total - to_fit:,}", f"{total:,}")

        if self._client and missing:
            finished = run_on_cluster(self._client, self.runner, missing)
        else:
            finished = run_on_threads(self.runner, missing, ahead)
        with Progress("Fitting", to_fit, "fit") as progress:
            for task, fitted in finished:
                if self._journal:
                    self._journal.add(key_of(task), fitted)
                outcomes.add(task, fitted)
                progress.advance(len(fitted), outcomes.best_so_far(task))
        return outcomes.results()

    def _journal_keys(self) -> Callable[[Task], str]:
        """Return the function that gives a task's key: a hash of all that its fits depend on."""
        identities = [each.identity() for each in self._all_features] if self._journal else []

        def key_of(task: Task) -> str:
            settings = [(learner.name, learner.parameters()) for learner in task.learners]
            capacity = self.runner.allowances[task.features].capacity
            return fingerprint(identities[task.features], capacity, task.fold, settings)[:32]

        return key_of


class _Outcomes:
    """The outcome of each setting on each fold, gathered as the tasks finish."""

    def __init__(self, settings: Sequence[Setting], folds: Folds, criterion: Criterion) -> None:
        self._settings, self._folds, self._criterion = settings, folds, criterion
        self._by_fold: list[dict[int, FoldResult]] = [{} for _ in settings]
        # For each setting: minus the number of finished folds, and its cost on those.
        self._standings: dict[int, tuple[int, float]] = {}

    def add(self, task: Task, outcomes: Sequence[FoldResult]) -> None:
        for position, outcome in zip(task.positions, outcomes, strict=True):
            self._by_fold[position][task.fold] = outcome

    def best_so_far(self, task: Task) -> str:
        """Return a progress note with the lowest cost among the most advanced settings."""
        folds = self._folds
        if np.ptp(folds.targets) == 0:
            return ""
        for position in task.positions:
            done = self._by_fold[position]
            outputs = np.concatenate([outcome.outputs for outcome in done.values()])
            outputs -= self._settings[position].learner.boundary
            rows = np.concatenate([folds.test(fold) for fold in done])
            cost = self._criterion.costs(outputs, folds.targets[rows], folds.parts[rows]).mean()
            self._standings[position] = -len(done), cost
        return f"best so far {self._criterion.spelt(min(self._standings.values())[1])}"

    def results(self) -> list[CrossValidationResult]:
        """Return each setting's result over all folds, and free the outcomes that it replaces."""
        numbers = range(self._folds.count)
        return [
            CrossValidationResult.of(
                setting, [done.pop(fold) for fold in numbers], self._folds, self._criterion
            )
            for setting, done in zip(self._settings, self._by_fold, strict=True)
        ]
