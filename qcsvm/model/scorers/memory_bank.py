"""The distance of each patch from the nearest good patch anywhere, as in PatchCore."""

from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.scorers.base import TOKENS_A_BLOCK, Scorer, ScorerResult


class MemoryBank(Scorer):
    """A token's novelty is 1 less its highest cosine with these good tokens, in one layer."""

    kind = "memory_bank"
    layer: NonNegativeInt  # among the grid's layers
    tokens: StoredMatrix
    top: Count  # the score is the mean of so many patches

    @cached_property
    def matrix(self) -> Array:
        return self.tokens.astype(np.float32)

    def novelty(self, tokens: Array, left_out: Indices | slice = slice(0)) -> Array:
        nearest = np.empty(len(tokens), np.float32)
        for block in slices(len(tokens), TOKENS_A_BLOCK):
            cosines = self.matrix @ tokens[block].T
            cosines[left_out] = -1
            nearest[block] = cosines.max(axis=0)
        return 1 - nearest

    def result(self, grid: PatchGrid) -> ScorerResult:
        return ScorerResult.of_highest(self.novelty(grid.layers[self.layer]), self.top)
