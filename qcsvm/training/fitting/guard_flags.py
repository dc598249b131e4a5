"""What the guard would say of a run's examples at any threshold."""

from collections.abc import Sequence

import numpy as np

from qcsvm.core.arrays import Array, Vector
from qcsvm.core.rows import Rows
from qcsvm.core.threads import for_each
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.evaluation.metrics.scored import Scored
from qcsvm.model.inspector import view_for
from qcsvm.model.model import Model
from qcsvm.training.fitting.branch import TrainedBranch
from qcsvm.training.results.run import GuardFlags


class _Collector:
    def __init__(self, dataset: Dataset) -> None:
        self._if_passing, self._if_failing = np.full((2, len(dataset)), np.nan)

    def add(self, rows: Array, scores: Vector, reasons: Sequence[Sequence[str]]) -> None:
        """Of one region. `reasons` are its guard's if the score passes, and if it does not."""
        passing, failing = (np.where([*map(bool, each)], scores, np.nan) for each in reasons)
        self._if_passing[rows] = np.fmin(self._if_passing[rows], passing)
        self._if_failing[rows] = np.fmax(self._if_failing[rows], failing)

    def guard_flags(self) -> GuardFlags:
        return GuardFlags(self._if_passing, self._if_failing)


def guard_flags_of(
    model: Model,
    trained: Sequence[TrainedBranch],
    dataset: Dataset,
    holdout: Scored | None,
    jobs: int,
) -> GuardFlags | None:
    if not (isinstance(dataset, PhotoDataset) and model.targets.task == "inspection"):
        return None
    found = _Collector(dataset)
    if not model.review_unlike:
        return found.guard_flags()
    for branch, each in zip(model.branches, trained, strict=True):
        if each.guard:
            scores = branch.rescaled(each.search.chosen.outputs)[:, 0]
            found.add(each.search.rows, scores, each.guard.guard_flags)

    def ask_guards(example: tuple[int, float, bool]) -> None:
        row, score, is_unusable = example
        photo = Rows.of_pictures(dataset.photos.one(row)[None])
        branches = model.branches_of(view_for(model, dataset.views[row]))
        passes = model.decision.passes(np.array([score]))[0]
        for branch in branches:
            reasons = []
            for would_pass in (True, False):
                if len(branches) == 1 and would_pass == passes:
                    reasons.append(["as the holdout showed" * is_unusable])
                else:
                    guard_result = branch.guard_result(photo, np.array([would_pass]))
                    reasons.append(guard_result.reasons if guard_result else [""])
            if any(each[0] for each in reasons):
                own = score if len(branches) == 1 else branch.judge(photo).outputs[0, 0]
                found.add(np.array([row]), np.array([own]), reasons)

    if holdout:
        columns = holdout.rows.tolist(), holdout.scores.tolist(), holdout.is_unusable.tolist()
        for_each(ask_guards, zip(*columns, strict=True), jobs)
    return found.guard_flags()
