"""Cross-validating a grid."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.core.budget import Budget
from qcsvm.core.progress import Progress, log
from qcsvm.core.records import fingerprint
from qcsvm.learners.base import Learner
from qcsvm.training.search.budget import allowance_for
from qcsvm.training.search.executors import run_on_cluster, run_on_threads
from qcsvm.training.search.features import Features
from qcsvm.training.search.journal import Journal
from qcsvm.training.search.plan import Setting, grid_settings, plan_tasks
from qcsvm.training.search.runner import Outcome, TaskRunner
from qcsvm.training.search.selection import Criterion, CrossValidationResult
from qcsvm.version import __version__


class Search:
    """Making one plans the work, and refuses what cannot fit into the budget."""

    def __init__(
        self,
        all_features: Sequence[Features],
        learners: Sequence[Learner],
        jobs: int,
        budget: Budget,
    ) -> None:
        self.folds = all_features[0].folds
        plan = partial(allowance_for, learners=learners, jobs=jobs)
        # Filling in an `auto` already takes memory.
        for features in all_features:
            plan(features, budget=budget)
        self.settings = grid_settings(all_features, learners)
        budget = budget.less(2 * len(self.settings) * self.folds.targets.nbytes)
        maps = [features.bytes_of_maps() for features in all_features]
        budget = budget.less(sum(maps[setting.features] for setting in self.settings))
        allowances = [plan(features, budget=budget) for features in all_features]
        limits = [each.capacity for each in allowances if each.capacity]
        self.is_short_of_memory = (
            bool(limits) and min(limits) < len(self.folds.targets) * self.folds.copies
        )
        if self.is_short_of_memory:
            log.info(
                "The kernel matrix is above the memory budget, so its rows are computed on demand. "
                "An exact svm may have up to %s support vectors; for more, set nystrom.",
                f"{min(limits):,}",
            )
        self.runner = TaskRunner(all_features, allowances, jobs, len(self.settings) == 1)
        self.reused = 0

    def run(
        self,
        criterion: Criterion,
        journal_path: Path | None = None,
        data_identity: str = "",
        client: Any = None,
        settings: Sequence[Setting] = (),
        ahead: Sequence[Callable[[], object]] = (),
    ) -> list[CrossValidationResult]:
        """A result for each of the settings; by default, for those of the grid."""
        settings = settings or self.settings
        prefixes = [
            fingerprint(__version__, data_identity, features.identity())
            for features in self.runner.all_features
        ]
        keys = [
            fingerprint(prefixes[each.features], each.learner.name, each.learner.parameters())
            for each in settings
        ]
        folds = range(self.folds.count)
        pairs = [(position, fold) for position in range(len(keys)) for fold in folds]
        done: dict[tuple[int, int], Outcome] = {}
        # By the setting's position: minus the number of folds that are done, and the cost on those.
        standings: dict[int, tuple[int, float]] = {}

        def best_so_far(changed: Sequence[int]) -> str:
            if np.ptp(self.folds.targets) == 0:
                return ""
            for position in changed:
                ready = [fold for fold in folds if (position, fold) in done]
                outputs = np.concatenate([done[position, fold].outputs for fold in ready])
                outputs -= settings[position].learner.boundary
                rows = np.concatenate([self.folds.test(fold) for fold in ready])
                cost = criterion.costs(
                    outputs, self.folds.targets[rows], self.folds.parts[rows]
                ).mean()
                standings[position] = -len(ready), cost
            return f"best so far {criterion.spelt(min(standings.values())[1])}"

        with closing(Journal(journal_path)) as journal:
            for position, fold in pairs:
                if outcome := journal.find(f"{keys[position]}/{fold}"):
                    done[position, fold] = outcome
            self.reused += len(done)
            if done:
                log.info("%s of %s fits are in the journal.", f"{len(done):,}", f"{len(pairs):,}")
            missing = [pair for pair in pairs if pair not in done]
            workers = [allowance.workers for allowance in self.runner.allowances]
            tasks = plan_tasks(settings, missing, workers)
            if client and tasks:
                finished = run_on_cluster(client, self.runner, tasks)
            else:
                finished = run_on_threads(self.runner, tasks, ahead)
            with Progress("Fitting", len(missing), "fit") as progress:
                for task, outcomes in finished:
                    results = list(zip(task.positions, outcomes, strict=True))
                    # A fit depends on the warm start before it, so a task is kept whole or not.
                    if all(outcome.converged for outcome in outcomes):
                        journal.add(
                            [(f"{keys[position]}/{task.fold}", fit) for position, fit in results]
                        )
                    done.update({(position, task.fold): outcome for position, outcome in results})
                    progress.advance(len(outcomes), best_so_far(task.positions))
        return [
            CrossValidationResult.of(
                setting, [done.pop((position, fold)) for fold in folds], self.folds, criterion
            )
            for position, setting in enumerate(settings)
        ]
