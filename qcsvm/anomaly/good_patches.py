"""What the scorers that need no defects are fitted on, and what each of them gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.anomaly import screening
from qcsvm.anomaly.examples import PatchExamples
from qcsvm.anomaly.memory_bank import Candidates, TrainingBank
from qcsvm.anomaly.scorer import FittedScorer, mean_of_highest
from qcsvm.core.arrays import Array, Indices, fixed_sample

_COMMON_TOKENS = 6000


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
        common = candidates.layer(0, kept[fixed_sample(len(kept), _COMMON_TOKENS, examples.seed)])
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
