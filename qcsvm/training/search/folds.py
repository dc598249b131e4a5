"""Which rows each fold trains on and is scored on."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Matrix

# In place of a fold's number: train on every row.
REFIT = -1


@dataclass(frozen=True)
class Folds:
    """The rows are the examples, followed by `copies - 1` mirrored sets of them."""

    numbers: Indices  # each example's fold
    targets: Matrix  # of each example
    parts: Indices  # each example's part and group; no fold cuts through either
    groups: Indices
    copies: int = 1
    # The paper's protocol: column steps are fitted once, on the held-out rows too.
    preprocess_all: bool = False
    # For a learning curve: the examples that may be trained on.
    is_used: Mask | None = None
    # In folds that are kept from an earlier run: the examples that only the refit trains on.
    is_newer: Mask | None = None

    @classmethod
    def ungrouped(cls, numbers: Indices, targets: Matrix) -> "Folds":
        return cls(numbers, targets, np.arange(len(numbers)), np.arange(len(numbers)))

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1

    def train(self, fold: int) -> Indices:
        is_trained = (self.numbers != fold) & (True if self.is_used is None else self.is_used)
        if fold != REFIT and self.is_newer is not None:
            is_trained &= ~self.is_newer
        return np.flatnonzero(np.tile(is_trained, self.copies))

    def test(self, fold: int) -> Indices:
        return np.flatnonzero(self.numbers == fold)

    def targets_of(self, rows: Indices) -> Matrix:
        return self.targets[rows % len(self.targets)]
