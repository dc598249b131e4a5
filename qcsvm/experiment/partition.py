"""Setting the holdout aside, and dealing the rest into folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.base.arrays import Indices
from qcsvm.base.errors import QcsvmError
from qcsvm.config.sections import Validation
from qcsvm.data.dataset import Dataset
from qcsvm.data.splits import join_groups, stratified_split

_REGRESSION_STRATA = 10


@dataclass(frozen=True)
class Partition:
    training: Indices
    folds: Indices  # of the training rows
    holdout: Indices
    # Training rows that share a group with a row of data.test, and are used for nothing.
    dropped: Indices
    groups: Indices  # of all rows

    def separated(self, pairs: Sequence[tuple[int, int]]) -> int:
        """How many rows are paired with one in another fold, or across the holdout's border."""
        place = dict(zip(self.training.tolist(), self.folds.tolist(), strict=True))
        place |= dict.fromkeys(self.holdout.tolist(), -1)
        apart = (pair for pair in pairs if len({place[row] for row in pair if row in place}) > 1)
        return len({row for pair in apart for row in pair})


def partition_of(
    dataset: Dataset, validation: Validation, near_pairs: Sequence[tuple[int, int]]
) -> Partition:
    groups = join_groups(len(dataset.labels), dataset.groupings, near_pairs)
    classes, kinds = _strata(dataset)
    is_held = dataset.is_test
    if validation.holdout:
        shares = [1 - validation.holdout, validation.holdout]
        is_held = stratified_split(classes, kinds, groups, shares, validation.seed) == 1
        if not is_held.any():
            raise QcsvmError(
                f"A holdout of {validation.holdout:g} is less than one example or group. "
                "Raise validation.holdout, or set it to 0."
            )
    touches_holdout = np.isin(groups, groups[is_held])
    training = np.flatnonzero(~touches_holdout)
    own_classes, own_groups = classes[training], groups[training]
    if (count := len(np.unique(own_groups))) < validation.folds:
        raise QcsvmError(
            f"There are {validation.folds} folds, but only {count} independent examples or groups "
            "to train on. Lower validation.folds, or add data."
        )
    folds = stratified_split(
        own_classes, kinds[training], own_groups, [1] * validation.folds, validation.seed
    )
    folds = np.unique(folds, return_inverse=True)[1]
    for number, name in enumerate(dataset.targets.classes):
        in_folds = len(np.unique(folds[own_classes == number]))
        if in_folds < (2 if dataset.targets.width == 1 else 1):
            raise QcsvmError(
                f"Too few examples are {name} for the folds: after the holdout and grouping, "
                f"they reach {in_folds} of them, so some fold would train on none. Add more."
            )
    dropped = np.flatnonzero(touches_holdout & ~is_held)
    return Partition(training, folds, np.flatnonzero(is_held), dropped, groups)


def _strata(dataset: Dataset) -> tuple[Indices, Indices]:
    """Each row's class, and its kind of defect; in regression, its decile for both."""
    if dataset.targets.classes:
        classes = dataset.targets.class_numbers(dataset.labels)
        spelt = np.unique(dataset.labels, return_inverse=True)[1]
        kinds = np.column_stack([classes, spelt]) @ [spelt.max() + 1, 1]
        return classes, np.unique(kinds, return_inverse=True)[1]
    values = dataset.targets.encode(dataset.labels)[:, 0]
    deciles = values.argsort(kind="stable").argsort() * _REGRESSION_STRATA // len(values)
    return deciles, deciles
