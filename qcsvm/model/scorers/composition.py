"""What a part is made of: how much of each kind of patch it shows, wherever those lie."""

from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.onnx_runtime import product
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

    @cached_property
    def _columns(self) -> Array:
        return self.centres.T.astype(np.float32, order="C")

    def amounts(self, grid: PatchGrid) -> Array:
        weights = np.exp((product(grid.layers[0], self._columns) - 1) / SOFTNESS)
        shares = 1 / weights.sum(axis=1) @ weights / len(weights)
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
