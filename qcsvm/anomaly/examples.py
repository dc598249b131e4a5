"""The training photos of a fit on patches."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Indices, Mask
from qcsvm.core.threads import Once
from qcsvm.vision.patch_grid import PatchGrids

INNER_FOLDS = 3
# From so many defective parts, a fit without a third of them is much like the fit on all.
_MANY_DEFECTS = 12
IN_EVERY_FIT = -1


@dataclass(frozen=True)
class PatchExamples:
    grids: PatchGrids
    is_defective: Mask
    groups: Indices  # photos of a group are alike, so none is scored with the help of another
    seed: int = 0  # for the random draws of a fit

    @cached_property
    def good(self) -> Indices:
        return np.flatnonzero(~self.is_defective)

    @cached_property
    def defective(self) -> Indices:
        return np.flatnonzero(self.is_defective)

    @cached_property
    def defective_parts(self) -> int:
        return len(np.unique(self.groups[self.defective]))

    @property
    def has_many_defects(self) -> bool:
        return self.defective_parts >= _MANY_DEFECTS

    @cached_property
    def inner_folds(self) -> Indices:
        """Each photo's. Groups go to them in turn, those with a defect first.

        A few defects stay in every fit, or the good photos' scores would be those of another SVM.
        """
        numbers = np.unique(self.groups, return_inverse=True)[1]
        has_defect = np.bincount(numbers, self.is_defective) > 0
        shuffled = np.random.default_rng(self.seed).permutation(len(has_defect))
        folds = np.argsort(np.lexsort((shuffled, ~has_defect)))[numbers] % INNER_FOLDS
        return folds if self.has_many_defects else np.where(self.is_defective, IN_EVERY_FIT, folds)

    def sample(self, rows: Indices, count: int) -> Indices:
        """Up to so many of the rows. It goes by content, so that folds mostly draw the same."""
        return np.sort(rows[np.argsort(self.grids.digests[self.grids.index[rows]])[:count]])

    def is_own(self, row: int, others: Indices) -> Mask:
        """The rows to do without, to score a training photo as if it were new. Some are left."""
        choices = self.groups[others] == self.groups[row], others == row, others < 0
        return next(is_own for is_own in choices if not is_own.all())


@dataclass(frozen=True)
class PatchFold:
    train: PatchExamples
    test: PatchGrids
    # The banks and scorers that several settings need are fitted once, and kept here.
    once: Once = field(default_factory=Once)
