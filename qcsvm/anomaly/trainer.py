"""Cross-validating the learners on patches, whose examples are grids of tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np

from qcsvm.anomaly.examples import PatchExamples, PatchFold
from qcsvm.anomaly.learners import PatchLearner
from qcsvm.core.arrays import Indices
from qcsvm.core.folds import KEPT_FOLD, Folds
from qcsvm.core.learner import Allowance, Fit, Fitter, Learner, Trainer
from qcsvm.core.memory import Budget
from qcsvm.core.records import fingerprint
from qcsvm.core.threads import Once
from qcsvm.vision.patch_grid import PatchGrids


@dataclass(frozen=True)
class PatchTrainer(Trainer):
    """The trainer that fits the anomaly detector in each fold, reading token grids from disk."""

    grids: PatchGrids  # of the photos, and then of their mirror images
    folds: Folds
    _kept: dict[str, Fit] = field(default_factory=dict, init=False, repr=False, compare=False)

    def fold(self, number: int) -> PatchFold:
        """Return the training photos of a fold, and the photos that it holds out."""
        folds, train = self.folds, self.folds.train(number)
        groups = np.tile(folds.groups, folds.copies)[train]
        examples = PatchExamples(
            grids=self.grids.take(train),
            is_defective=folds.targets_of(train)[:, 0] > 0,
            groups=np.unique(groups, return_inverse=True)[1],
            seed=folds.seed,
        )
        return PatchFold(examples, self.grids.take(folds.test(number)))

    def fitter(self, allowance: Allowance, jobs: int = 1) -> Fitter:
        # The settings of a fold share its memory banks, for as long as the fold is worked on.
        slot_of: Callable[[int], Once] = lru_cache(allowance.workers)(lambda _: Once())

        def fits(settings: Sequence[PatchLearner], number: int) -> Iterator[Fit]:
            fold = slot_of(number).get(None, lambda: self.fold(number))
            for setting in settings:
                fit = setting.fit(fold)
                if number == KEPT_FOLD:
                    self._kept[repr(setting)] = fit
                yield fit

        return fits

    def fit(self, learner: Learner, fold: int) -> Fit:
        # No fit starts from another, so the search's own equals a new one.
        kept = self._kept.get(repr(learner)) if fold == KEPT_FOLD else None
        return kept or super().fit(learner, fold)

    def on_folds(self, folds: Folds, jobs: int) -> Self:
        return replace(self, folds=folds)

    def allowance(self, learners: Sequence[PatchLearner], budget: Budget, jobs: int) -> Allowance:
        photos, width = len(self.grids), self.grids.one(0).tokens.shape[1]
        largest = max(learners, key=lambda learner: learner.memory(photos, width))
        needed = largest.memory(photos, width)
        budget.require(
            needed,
            f"{largest.name} on {photos:,} photos with tokens of {width:,} features",
            "Raise resources.memory, or give it a smaller bank.",
        )
        return Allowance(min(jobs, budget.free // needed))

    def inputs(self, rows: Indices, fold: int) -> PatchGrids:
        return self.grids.take(rows)

    def identity(self) -> tuple[object, ...]:
        defective = np.flatnonzero(self.folds.targets[:, 0] > 0).tolist()
        return self.folds.groups, *(fingerprint(self.grids.mask(row)) for row in defective)

    @property
    def bytes_of_results(self) -> int:
        float32_maps = 4 * len(self.grids) * math.prod(self.grids.one(0).shape)
        return super().bytes_of_results + float32_maps
