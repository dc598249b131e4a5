"""The folds of a cross-validation: which rows each fit trains on, and which it scores."""

from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Matrix

# This stands in place of a fold's number for the final fit, which trains on every row.
REFIT = -1


@dataclass(frozen=True)
class Folds:
    """The fold and the target of each training example.

    The rows of a feature matrix are the examples, followed by `copies - 1` sets of their mirror
    images. A mirror image is trained on together with its example, and is never scored.
    """

    numbers: Indices  # (examples,): the fold that holds each example out, counting from 0
    targets: Matrix  # (examples, outputs): ±1 for classes, or the values of a regression
    # Both have the shape (examples,). All examples of a part, and of a group, are in one fold.
    parts: Indices
    groups: Indices
    copies: int = 1
    # The paper's protocol fits the scaling and the ranking once, on the held-out rows too.
    preprocess_all: bool = False
    # A learning curve trains on only these examples. None means all of them.
    is_used: Mask | None = None
    # Every random draw of a fit on these folds starts from this seed.
    seed: int = 0

    @classmethod
    def ungrouped(cls, numbers: Indices, targets: Matrix, seed: int = 0) -> "Folds":
        """Return folds in which every example is a part of its own."""
        each_alone = np.arange(len(numbers))
        return cls(numbers, targets, each_alone, each_alone, seed=seed)

    @property
    def count(self) -> int:
        """The number of folds."""
        return int(self.numbers.max()) + 1

    def train(self, fold: int) -> Indices:
        """Return the rows that a fold trains on, with their mirror images."""
        is_trained = self.numbers != fold
        if self.is_used is not None:
            is_trained &= self.is_used
        return np.flatnonzero(np.tile(is_trained, self.copies))

    def test(self, fold: int) -> Indices:
        """Return the rows that a fold holds out and scores."""
        return np.flatnonzero(self.numbers == fold)

    def targets_of(self, rows: Indices) -> Matrix:
        """Return the targets of some rows. A mirror image has the target of its example."""
        return self.targets[rows % len(self.targets)]
