"""What a part is made of: how much of each kind of patch it shows, wherever those lie."""

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.records import Positive, Stored, StoredMatrix, StoredVector
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.scorers.base import Scorer, ScorerResult

# In cosines. A patch between two kinds counts for both, so amounts change smoothly.
SOFTNESS = 0.08
# Anscombe's: the root of a count plus this varies alike, whether the count is large or small.
COUNT_OFFSET = 0.375


class PatchKinds(Stored):
    kind = "patch_kinds"
    centres: StoredMatrix  # of length 1, in the grid's earliest layer
    patches: Positive  # counts are scaled to a picture of so many

    def amounts(self, grid: PatchGrid) -> Array:
        weights = np.exp((grid.layers[0] @ self.centres.T - 1) / SOFTNESS)
        shares = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=0)
        return np.sqrt(shares * self.patches + COUNT_OFFSET)


class CompositionScorer(Scorer):
    """The Mahalanobis distance of the amounts from those of good parts."""

    kind = "composition"
    patch_kinds: PatchKinds
    centre: StoredVector
    whitening: StoredMatrix

    def result(self, grid: PatchGrid) -> ScorerResult:
        departures = (self.patch_kinds.amounts(grid) - self.centre) @ self.whitening
        return ScorerResult.of_whole(float(np.linalg.norm(departures)), grid)
