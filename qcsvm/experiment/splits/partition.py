"""Setting the holdout aside, and splitting the rest into folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from qcsvm.core.arrays import Indices, Mask
from qcsvm.core.errors import QcsvmError
from qcsvm.core.labels import Targets, label_key, unify_spellings
from qcsvm.core.text import counted
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.dataset import Dataset, PhotoDataset, name_in
from qcsvm.data.parts import Grouping, stratified_split
from qcsvm.data.split_file import SplitRecord, held_by_content
from qcsvm.experiment.config.sections import Validation
from qcsvm.results.findings import Finding
from qcsvm.results.run import Partition

_REGRESSION_STRATA = 10


def with_holdout(dataset: Dataset, grouping: Grouping, validation: Validation) -> Partition:
    """Divide the examples into holdout and training, keeping each group on one side.

    The folds are not dealt yet, so every training row has the fold number 0.
    """
    groups = grouping.groups
    path = validation.split_file if validation.holdout else None
    record = SplitRecord.read(path) if path else None
    sides = np.array(dataset.sides)
    if record:
        sides = np.where(sides == "", record.sides_of(dataset, groups), sides)
    # An example whose side is not fixed by the data or the split file goes where its group goes.
    is_held = np.isin(groups, groups[sides == "test"]) & (sides != "train")
    is_new = ~np.isin(groups, groups[sides != ""])
    # The shots of an only good part are in separate groups, but none of them is an unseen part.
    parts_of_groups = np.unique(np.column_stack([grouping.parts, groups]), axis=0)[:, 0]
    is_new &= np.bincount(parts_of_groups)[grouping.parts] == 1
    unusable = [photo for _, photo in catalogue_of(dataset).unusable]
    lost = [photo.path for photo in unusable if photo.side == "test"]
    if record:
        lost += [x.path for x in unusable if not x.side and record.holds_out(x.sha256)]
        # Corrected photos were picked for review, so they are no random sample for a holdout.
        is_new &= ~np.isin(groups, groups[corrected_rows(dataset)])
        is_held = held_by_content(
            dataset, groups, is_held, is_new, validation.holdout, validation.seed
        )
    elif validation.holdout and is_new.any():
        shares = [1 - validation.holdout, validation.holdout]
        before = Uncorrected.of(dataset, groups, is_new)
        strata = _strata(dataset.targets, before.labels)
        is_drawn = stratified_split(*strata, before.groups, shares, validation.seed) == 1
        is_held[before.rows[is_drawn & (before.rows >= 0)]] = True
        lost += [x.path for x in compress(before.dropped, is_drawn[before.rows < 0])]
        if not is_held.any():
            raise QcsvmError(
                f"A holdout of {validation.holdout:g} is less than one example or group. "
                "Raise validation.holdout, or set it to 0."
            )
    touches_holdout = np.isin(groups, groups[is_held])
    training = np.flatnonzero(~touches_holdout)
    dropped, folds = np.flatnonzero(touches_holdout & ~is_held), np.zeros_like(training)
    names = tuple(name_in(dataset.folder, path) for path in lost)
    return Partition(training, folds, np.flatnonzero(is_held), dropped, grouping, names)


def with_folds(
    dataset: Dataset, partition: Partition, validation: Validation, needs_defects: bool
) -> Partition:
    """Deal the training rows into stratified folds, and record the holdout in any split file."""
    rows = partition.training
    classes, kinds = _strata(dataset.targets, dataset.labels)
    groups = partition.grouping.groups[rows]
    count = len(np.unique(groups))
    if isinstance(dataset, PhotoDataset) and dataset.targets.good and 1 < count < validation.folds:
        # Nobody knows how many parts the photos show until they are compared, so a few still train.
        validation = validation.model_copy(update={"folds": count})
    if count < validation.folds:
        raise QcsvmError(
            f"There are {validation.folds} folds, but only {count} independent examples or groups "
            "to train on. Lower validation.folds, or add data."
        )
    repeats = dealt_folds(classes[rows], kinds[rows], groups, validation)
    require_classes_in_folds(dataset, classes[rows], repeats, needs_defects, validation.nested)
    if validation.holdout and (path := validation.split_file):
        is_held = np.isin(np.arange(len(dataset)), partition.holdout)
        SplitRecord.read(path).write_with(path, dataset, is_held)
    return replace(partition, folds=repeats[0], further_folds=tuple(repeats[1:]))


def dealt_folds(
    classes: Indices, kinds: Indices, groups: Indices, validation: Validation
) -> list[Indices]:
    """Return each row's fold in each repeat, with the classes and kinds of defect spread evenly."""
    repeats = []
    for repeat in range(validation.repeats):
        # Seeds are below 2⁶³, so no repeat deals the folds as a run with another seed does.
        seed, shares = validation.seed + repeat * 2**63, [1] * validation.folds
        folds = stratified_split(classes, kinds, groups, shares, seed, mixes_sizes=repeat > 0)
        repeats.append(np.unique(folds, return_inverse=True)[1])
    return repeats


def require_classes_in_folds(
    dataset: Dataset,
    classes: Indices,
    repeats: Sequence[Indices],
    needs_defects: bool,
    is_nested: bool,
    where: str = "",
) -> None:
    """Refuse folds in which a class is so rare that some fit would have no example of it."""
    if is_nested and min(len(np.unique(folds)) for folds in repeats) < 3:
        raise QcsvmError(
            f"validation.nested takes three folds or more, but the examples{where} fill fewer. "
            "Add more, or turn it off."
        )
    names = dataset.targets.classes
    for number, name in enumerate(names if needs_defects else names[:1]):
        in_folds = min(len(np.unique(folds[classes == number])) for folds in repeats)
        # An inner fit holds out two folds.
        if in_folds < ((3 if is_nested else 2) if dataset.targets.width == 1 else 1):
            raise QcsvmError(
                f"Too few examples are {name} for the folds{where}: after the holdout and grouping,"
                f" they reach {in_folds} of them, so some {'inner ' if is_nested else ''}fold "
                "would train on none. Add more."
            )


def _strata(targets: Targets, labels: Sequence[str]) -> tuple[Indices, Indices]:
    """Return the two numbers by which each row is stratified: its class and its kind of defect.

    In regression, both are the decile of the row's target value.
    """
    if targets.classes:
        classes, spelt = targets.class_numbers(labels), np.unique(labels, return_inverse=True)[1]
        kinds = np.column_stack([classes, spelt]) @ [spelt.max() + 1, 1]
        return classes, np.unique(kinds, return_inverse=True)[1]
    values = targets.encode(labels)[:, 0]
    deciles = values.argsort(kind="stable").argsort() * _REGRESSION_STRATA // len(values)
    return deciles, deciles


def catalogue_of(dataset: Dataset) -> Catalogue:
    """Return a dataset's list of photos, which is empty for a table."""
    return dataset.catalogue if isinstance(dataset, PhotoDataset) else Catalogue(())


def corrected_rows(dataset: Dataset) -> list[int]:
    """Return the rows of the photos that a corrections file relabelled or added."""
    photos = catalogue_of(dataset).photos
    return [row for row, photo in enumerate(photos) if photo.label_before is not None]


@dataclass(frozen=True)
class Uncorrected:
    """The examples that may be drawn for the holdout, as they were before any correction.

    The holdout is drawn among these, so that a correction moves no photo into it or out of it.
    """

    rows: Indices  # -1 for a photo that was dropped since
    labels: list[str]
    groups: Indices
    dropped: list[PhotoRecord]

    @classmethod
    def of(cls, dataset: Dataset, groups: Indices, is_new: Mask) -> "Uncorrected":
        """Undo the corrections on the examples that `is_new` marks as not yet on either side."""
        catalogue = catalogue_of(dataset)
        rows, labels, numbers = list(range(len(dataset))), list(dataset.labels), groups.tolist()
        for row in corrected_rows(dataset):
            labels[row] = catalogue.photos[row].label_before or labels[row]
        new_groups, dropped = set(groups[is_new].tolist()), []
        group_of = {_key(x): group for x, group in zip(catalogue.photos, numbers, strict=False)}
        for place, photo in catalogue.unusable:
            if _key(photo) not in group_of and not photo.side:
                new_groups.add(len(rows))
            group = group_of.setdefault(_key(photo), len(rows))
            rows.insert(place, -1)
            labels.insert(place, photo.label)
            numbers.insert(place, group)
            if group in new_groups:
                dropped.append(photo)
        kept = np.isin(numbers, list(new_groups))
        spelt = np.array(unify_spellings(labels))[kept].tolist()
        return cls(np.array(rows)[kept], spelt, np.array(numbers)[kept], dropped)


def _key(photo: PhotoRecord) -> str:
    """Return the name of a photo's group or part, or else its content hash."""
    return photo.group or photo.pattern_group or photo.part or photo.sha256


def correction_findings(dataset: Dataset, partition: Partition) -> Iterator[Finding]:
    """Yield audit findings that list what the corrections changed, in all and in the holdout."""
    catalogue, rows = catalogue_of(dataset), corrected_rows(dataset)
    if not (rows or catalogue.unusable):
        return
    photos, held = catalogue.photos, set(partition.holdout.tolist())
    added = [[f"{dataset.names[x]} (added)"] for x in rows if not photos[x].label_before]
    changed = {
        row: [f"{dataset.names[row]} ({before}, now {photos[row].label})"]
        for row in rows
        if (before := photos[row].label_before)
        and label_key(before) != label_key(photos[row].label)
    }
    dropped = [
        [f"{name_in(dataset.folder, photo.path)} (dropped)"] for _, photo in catalogue.unusable
    ]
    message = (
        f"The corrections relabelled {counted(len(changed), 'photo')}, added {len(added):,} to "
        f"train on, and dropped {len(dropped):,} as unusable."
    )
    yield Finding("corrections", message, [*changed.values(), *added, *dropped], "note")
    relabelled = [case for row, case in changed.items() if row in held]
    removed = [[f"{path} (dropped)"] for path in partition.unusable_in_holdout]
    if relabelled or removed:
        yield Finding(
            "holdout_corrected",
            f"In the holdout, the corrections changed {counted(len(relabelled), 'label')} and "
            f"dropped {counted(len(removed), 'photo')}. If only a model's mistakes got a second "
            "look, that flatters the figures.",
            relabelled + removed,
        )
