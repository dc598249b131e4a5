"""Fitting the search into its memory budget."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from qcsvm.core.budget import Budget
from qcsvm.core.kernels.distances import distance_type
from qcsvm.learners.base import Learner
from qcsvm.training.search.features import Features

# The plan is made for this many, whatever --jobs says, so that --jobs never changes a result.
_PLANNED_WORKERS = 2
_LEAST_CAPACITY = 256
# Below this many rows for each, one worker gets all the memory instead.
_USEFUL_CAPACITY = 2000


@dataclass(frozen=True)
class Allowance:
    workers: int
    # The most rows that a Gram matrix holds; None where all distances are kept.
    capacity: int | None


def allowance_for(
    features: Features, learners: Sequence[Learner], budget: Budget, jobs: int
) -> Allowance:
    learners = [learner for learner in learners if learner.suits(features.pipeline)]
    if not learners:
        return Allowance(jobs, None)
    shape, free = features.shape(), budget.free
    row = features.widest_row()
    copy = 0 if features.are_views else 2 * shape.dense_bytes
    points = distances = 0
    if any(learner.uses_distances for learner in learners):
        points = shape.dense_bytes // (2 if row.values.dtype.itemsize == 1 else 1)
        distances = shape.total**2 * distance_type(row).itemsize

    def for_a_worker(capacity: int) -> int:
        return copy + points + max(learner.memory(shape, capacity) for learner in learners)

    # One matrix of distances is shared, and a fold's own outlives its wave for a moment.
    workers = (free - 2 * distances) // (distances + for_a_worker(shape.train))
    if workers >= _PLANNED_WORKERS or (workers > 0 and not distances):
        return Allowance(min(jobs, workers), None)

    least, useful = (min(rows, shape.train) for rows in (_LEAST_CAPACITY, _USEFUL_CAPACITY))
    largest = max(learners, key=lambda learner: learner.memory(shape, least))
    budget.require(
        for_a_worker(least),
        f"{largest.name} on {shape.train:,} rows of {shape.width:,} features",
        f"Raise resources.memory, {largest.memory_advice}.",
    )
    share = free // _PLANNED_WORKERS
    share = share if for_a_worker(useful) <= share else free
    capacity = bisect_right(range(shape.train + 1), share, key=for_a_worker) - 1
    return Allowance(min(jobs, free // for_a_worker(capacity)), capacity)
