"""What the scorers that need no defects are fitted on, and what each of them gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, fixed_sample
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.learners.patch import screening
from qcsvm.learners.patch.bank import Candidates, TrainingBank
from qcsvm.learners.patch.examples import PatchExamples
from qcsvm.model.scorers.base import Scorer, mean_of_highest

_COMMON_TOKENS = 6000


@dataclass(frozen=True)
class FittedScorer:
    scorer: Scorer
    # The raw score of a training photo, by its row and grid, without the help of its own group.
    score_as_new: Callable[[int, PatchGrid], float]


@dataclass(frozen=True)
class GoodPatches:
    examples: PatchExamples
    banks: list[TrainingBank]
    # Photos that are labelled good, but so unlike the others that nothing is learnt from them.
    suspects: Indices
    common: Array  # a plain sample of tokens, in the earliest layer

    @classmethod
    def of(cls, examples: PatchExamples, bank_size: int, screens: bool) -> "GoodPatches":
        candidates = Candidates.draw(examples, bank_size)
        banks = candidates.banks(bank_size)
        suspects = screening.suspects(banks[-1], candidates) if screens else examples.good[:0]
        kept = np.flatnonzero(~np.isin(candidates.owners, suspects))
        common = candidates.layer(0, kept[fixed_sample(len(kept), _COMMON_TOKENS)])
        return cls(examples, [bank.without(suspects) for bank in banks], suspects, common)

    @cached_property
    def trusted(self) -> Indices:
        return np.setdiff1d(self.examples.good, self.suspects)


def memory_banks(good: GoodPatches, top: int) -> list[FittedScorer]:
    def fitted(bank: TrainingBank) -> FittedScorer:
        return FittedScorer(
            bank.stored.model_copy(update={"top": top}),
            lambda row, grid: mean_of_highest(bank.novelty(row, grid.layers, top), top),
        )

    return list(map(fitted, good.banks))
