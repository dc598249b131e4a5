"""The training photos that the anomaly detector is fitted on, with their labels and groups."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qcsvm.anomaly.defaults import BLENDING
from qcsvm.core.arrays import Indices, Mask
from qcsvm.core.threads import Once
from qcsvm.vision.patch_grid import PatchGrids

INNER_FOLDS = 3
# A photo with this inner fold is never held out.
IN_EVERY_FIT = -1

# This is 2⁶⁴ divided by the golden ratio. Multiples of it are spread evenly over 64 bits.
_GOLDEN_STEP = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class PatchExamples:
    """The token grids of the training photos of one fit. A photo is known by its row among them."""

    grids: PatchGrids
    is_defective: Mask
    groups: Indices  # photos of a group are alike, so none is scored with the help of another
    seed: int = 0  # for the random draws of a fit

    @cached_property
    def good(self) -> Indices:
        """Return the rows of the photos that are labelled good."""
        return np.flatnonzero(~self.is_defective)

    @cached_property
    def defective(self) -> Indices:
        """Return the rows of the photos that are labelled defective."""
        return np.flatnonzero(self.is_defective)

    @cached_property
    def defective_parts(self) -> int:
        """Count the parts with a defective photo. Several photos of one part count once."""
        return len(np.unique(self.groups[self.defective]))

    @property
    def has_many_defects(self) -> bool:
        """Tell whether there are enough defective parts to cross-validate on them."""
        return self.defective_parts >= BLENDING.many_defects

    @cached_property
    def inner_folds(self) -> Indices:
        """Return each photo's fold in the inner cross-validation that calibrates the SVMs.

        Groups are dealt to the folds in turn, those with a defect first. If defects are few, they
        get `IN_EVERY_FIT`: an SVM without some of them would be too unlike the final one.
        """
        numbers = np.unique(self.groups, return_inverse=True)[1]
        has_defect = np.bincount(numbers, self.is_defective) > 0
        shuffled = np.random.default_rng(self.seed).permutation(len(has_defect))
        folds = np.argsort(np.lexsort((shuffled, ~has_defect)))[numbers] % INNER_FOLDS
        return folds if self.has_many_defects else np.where(self.is_defective, IN_EVERY_FIT, folds)

    def sample(self, rows: Indices, count: int) -> Indices:
        """Draw up to `count` of the rows at random, and return them in rising order.

        The draw depends only on the seed and the photos' content, so different folds draw mostly
        the same photos.
        """
        # Each odd factor, taken modulo 2⁶⁴, puts the photos' hashes in another order.
        factor = np.uint64((2 * self.seed * _GOLDEN_STEP + 1) % 2**64)
        order = np.argsort(self.grids.digests[self.grids.index[rows]] * factor)
        return np.sort(rows[order[:count]])

    def left_out_for(self, row: int, others: Indices) -> Mask:
        """Mask the photos among `others` to leave out, to score a training photo as if new.

        They are those of the photo's group. If that would leave none, only the photo itself is left
        out, and if that would leave none either, nothing is.
        """
        choices = self.groups[others] == self.groups[row], others == row, others < 0
        return next(mask for mask in choices if not mask.all())


@dataclass(frozen=True)
class PatchFold:
    """One fold of a cross-validation on token grids: its training and its held-out photos."""

    train: PatchExamples
    test: PatchGrids
    # The banks and scorers that several settings need are fitted once, and kept here.
    once: Once = field(default_factory=Once)
