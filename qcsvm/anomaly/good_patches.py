"""The good training photos' tokens, screened for defects, on which the scorers are fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.anomaly import screening
from qcsvm.anomaly.defaults import SCORING
from qcsvm.anomaly.examples import PatchExamples
from qcsvm.anomaly.memory_bank import BankCandidates, TrainingBank
from qcsvm.anomaly.scorer import FittedScorer, mean_of_highest
from qcsvm.core.arrays import Array, Indices, fixed_sample


@dataclass(frozen=True)
class GoodPatches:
    """One fold's memory banks and good photos, without those that look defective."""

    examples: PatchExamples
    banks: list[TrainingBank]  # one for each layer
    # Photos that are labelled good, but so unlike the others that nothing is learnt from them.
    suspects: Indices
    sampled_tokens: Array  # (count, channels): a random sample from the earliest layer

    @classmethod
    def of(cls, examples: PatchExamples, bank_size: int, screens: bool) -> "GoodPatches":
        """Choose banks of `bank_size` tokens, and leave out suspect photos if `screens`."""
        candidates = BankCandidates.draw(examples, bank_size)
        banks = candidates.banks(bank_size)
        suspects = screening.suspects(banks[-1], candidates) if screens else examples.good[:0]
        kept = np.flatnonzero(~np.isin(candidates.owners, suspects))
        drawn = kept[fixed_sample(len(kept), SCORING.clustered_tokens, examples.seed)]
        banks = [bank.without(suspects) for bank in banks]
        return cls(examples, banks, suspects, candidates.layer(0, drawn))

    @cached_property
    def trusted(self) -> Indices:
        """Return the rows of the photos that are labelled good, and are not suspects."""
        return np.setdiff1d(self.examples.good, self.suspects)


def fit_memory_banks(good: GoodPatches, top: int) -> list[FittedScorer]:
    """Return a memory bank scorer for each layer, which averages a photo's `top` worst patches."""

    def fitted(bank: TrainingBank) -> FittedScorer:
        return FittedScorer(
            bank.stored.model_copy(update={"top": top}),
            lambda row, grid: mean_of_highest(bank.novelty(row, grid.layers, top), top),
        )

    return list(map(fitted, good.banks))
