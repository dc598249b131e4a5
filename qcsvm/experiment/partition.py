"""Setting the holdout aside, and splitting the rest into folds."""

import numpy as np

from qcsvm.base.arrays import Indices
from qcsvm.base.errors import QcsvmError
from qcsvm.config.sections import Validation
from qcsvm.data.dataset import Dataset
from qcsvm.data.parts import Grouping
from qcsvm.data.split_file import SplitRecord, held_by_content
from qcsvm.data.splits import stratified_split
from qcsvm.results.partition import Partition

_REGRESSION_STRATA = 10


def partition_of(
    dataset: Dataset, grouping: Grouping, validation: Validation, needs_defects: bool = True
) -> Partition:
    groups = grouping.groups
    classes, kinds = _strata(dataset)
    path = validation.split_file if validation.holdout else None
    record = SplitRecord.read(path) if path else None
    sides = np.array(dataset.sides)
    if record:
        sides = np.where(sides == "", record.sides_of(dataset, groups), sides)
    # An example that nothing pins follows its group.
    is_held = np.isin(groups, groups[sides == "test"]) & (sides != "train")
    is_new = ~np.isin(groups, groups[sides != ""])
    if record:
        is_held = held_by_content(
            dataset, groups, is_held, is_new, validation.holdout, validation.seed
        )
    elif validation.holdout and is_new.any():
        shares = [1 - validation.holdout, validation.holdout]
        own = classes[is_new], kinds[is_new], groups[is_new]
        is_held[is_new] = stratified_split(*own, shares, validation.seed) == 1
        if not is_held.any():
            raise QcsvmError(
                f"A holdout of {validation.holdout:g} is less than one example or group. "
                "Raise validation.holdout, or set it to 0."
            )
    touches_holdout = np.isin(groups, groups[is_held])
    training = np.flatnonzero(~touches_holdout)
    folds = _folds(classes[training], kinds[training], groups[training], validation)
    require_classes_in_folds(dataset, classes[training], folds, needs_defects)
    if record and path:
        record.write_with(path, dataset, is_held)
    dropped = np.flatnonzero(touches_holdout & ~is_held)
    return Partition(training, folds, np.flatnonzero(is_held), dropped, grouping)


def _folds(classes: Indices, kinds: Indices, groups: Indices, validation: Validation) -> Indices:
    if (count := len(np.unique(groups))) < validation.folds:
        raise QcsvmError(
            f"There are {validation.folds} folds, but only {count} independent examples or groups "
            "to train on. Lower validation.folds, or add data."
        )
    folds = stratified_split(classes, kinds, groups, [1] * validation.folds, validation.seed)
    return np.unique(folds, return_inverse=True)[1]


def require_classes_in_folds(
    dataset: Dataset, classes: Indices, folds: Indices, needs_defects: bool, where: str = ""
) -> None:
    names = dataset.targets.classes
    for number, name in enumerate(names if needs_defects else names[:1]):
        in_folds = len(np.unique(folds[classes == number]))
        if in_folds < (2 if dataset.targets.width == 1 else 1):
            raise QcsvmError(
                f"Too few examples are {name} for the folds{where}: after the holdout and grouping,"
                f" they reach {in_folds} of them, so some fold would train on none. Add more."
            )


def _strata(dataset: Dataset) -> tuple[Indices, Indices]:
    """Each row's class, and its kind of defect; in regression, its decile for both."""
    if dataset.targets.classes:
        spelt = np.unique(dataset.labels, return_inverse=True)[1]
        kinds = np.column_stack([dataset.classes, spelt]) @ [spelt.max() + 1, 1]
        return dataset.classes, np.unique(kinds, return_inverse=True)[1]
    values = dataset.targets.encode(dataset.labels)[:, 0]
    deciles = values.argsort(kind="stable").argsort() * _REGRESSION_STRATA // len(values)
    return deciles, deciles
