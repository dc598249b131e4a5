"""The training photos of a fit on places."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask
from qcsvm.features.patch_grid import PatchGrids

INNER_FOLDS = 3


@dataclass(frozen=True)
class PlaceExamples:
    grids: PatchGrids
    is_defective: Mask
    groups: Indices  # photos of a group are alike, so none is scored with the help of another

    def tokens(self, row: int) -> Array:
        return self.grids.one(row).tokens.astype(np.float32)

    @cached_property
    def good(self) -> Indices:
        return np.flatnonzero(~self.is_defective)

    @cached_property
    def defective(self) -> Indices:
        return np.flatnonzero(self.is_defective)

    @cached_property
    def inner_folds(self) -> Indices:
        """Each photo's. Groups go to them in turn, those with a defect first."""
        numbers = np.unique(self.groups, return_inverse=True)[1]
        has_defect = np.bincount(numbers, self.is_defective) > 0
        shuffled = np.random.default_rng(0).permutation(len(has_defect))
        return np.argsort(np.lexsort((shuffled, ~has_defect)))[numbers] % INNER_FOLDS

    def sample(self, rows: Indices, count: int) -> Indices:
        """Up to so many of the rows. It goes by content, so that folds mostly draw the same."""
        return np.sort(rows[np.argsort(self.grids.digests[self.grids.index[rows]])[:count]])


@dataclass(frozen=True)
class PlaceFold:
    train: PlaceExamples
    test: PatchGrids
