"""Comparing labels as people type them, and turning them into the numbers that learners fit."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Literal

import numpy as np

from qcsvm.core.arrays import Indices, Matrix
from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.progress import log
from qcsvm.core.records import Stored

Task = Literal["inspection", "classification", "regression"]
GOOD, DEFECTIVE = "good", "defective"
MISSING = frozenset(["", "-", "?", "na", "n/a", "#n/a", "nan", "null"])
_MAX_CLASSES = 200


def label_key(label: str) -> str:
    """Return a label in the form for comparing: lower case, single spaces, normalised Unicode."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def is_missing(cell: str) -> bool:
    """Return whether a table cell is empty, or holds a word for no value, such as `n/a`."""
    return cell.strip().casefold() in MISSING


def unify_spellings(labels: Sequence[str]) -> list[str]:
    """Return the labels with one spelling for all that differ only in case, spaces or encoding.

    Which spelling is kept does not depend on the order of the labels.
    """
    spellings = sorted(set(labels))
    chosen = {label_key(label): label.strip() for label in spellings}
    respelt = {label: chosen[label_key(label)] for label in spellings}
    return [respelt[label] for label in labels]


def _natural_order(label: str) -> tuple[int, float, str]:
    try:
        return 0, float(label), label
    except ValueError:
        return 1, 0.0, label_key(label)


def distinct(labels: Iterable[str]) -> list[str]:
    """Return each label once: numbers first, by their value, and then words alphabetically."""
    return sorted(set(labels), key=_natural_order)


def require_good(good: Sequence[str], found: Iterable[str]) -> None:
    """Raise an error if a label that the config names as good is not among those in the data."""
    found = distinct(found)
    keys = {label_key(label) for label in found}
    if unmatched := [label for label in good if label_key(label) not in keys]:
        raise ConfigError(
            f"Nothing has the good label {listed(map(repr, unmatched))}. The labels found are: "
            f"{listed(found, 30)}.\nSet data.good (or --good) to those that mean a good part."
        )


def warn_of_near_misses(good: Sequence[str], labels: Sequence[str]) -> None:
    """Warn of labels that look like a mistyped good label, such as `goood`, `OK.` or `ok now`.

    Any label that is not listed as good counts as a defect, so such a slip would go unnoticed.
    """
    keys, counts = set(map(label_key, good)), Counter(map(label_key, labels))
    worded = [key for key in keys if any(map(str.isalpha, key))]
    for key, count in counts.items():
        is_rare = 2 * count < sum(counts[each] for each in keys)
        bare = "".join(filter(str.isalnum, key))
        # A lower cutoff would take `nok` for a slip of `ok`.
        is_alike = key.partition(" ")[0] in worded or get_close_matches(key, worded, 1, 0.85)
        is_near = bare in worded or (is_rare and is_alike)
        if key not in keys and is_near:
            log.warning(
                "The label %r (%s rows) looks like a good label, but counts as a defect. "
                "Mend it, or add it to data.good, if that is wrong.",
                *(key, f"{count:,}"),
            )


class Targets(Stored):
    """The encoding of a task's labels as the numbers that learners are trained to predict.

    Two classes give one column, in which the second class (`defective`) is +1. More classes give
    a column each, one against all. Regression gives one column of the labels themselves.
    """

    kind = "targets"
    task: Task
    classes: tuple[str, ...] = ()
    good: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, task: Task, labels: Sequence[str], good: Sequence[str], needs_defects: bool = True
    ) -> "Targets":
        """Return the encoding of a task's training labels, or refuse unusable labels."""
        if task == "regression":
            return cls(task=task)
        found = distinct(labels)
        require_good(good, found)
        good_keys = {label_key(label) for label in good}
        found.sort(key=lambda label: label_key(label) not in good_keys)
        is_one_class = len(found) < 2 or label_key(found[-1]) in good_keys
        if is_one_class and (needs_defects or task != "inspection"):
            raise QcsvmError(
                f"The only labels to train on are {listed(found)}. Learning takes examples of two "
                "classes: good parts and defective ones. Only nearest_good learns from good parts "
                "alone."
            )
        if task == "inspection":
            return cls(task=task, classes=(GOOD, DEFECTIVE), good=tuple(good))
        if len(found) > _MAX_CLASSES:
            raise ConfigError(
                f"There are {len(found):,} different labels, such as {listed(found, 3)}. Set "
                "data.task to regression, or data.label to the column that holds the classes."
            )
        return cls(task=task, classes=tuple(found))

    @property
    def width(self) -> int:
        """The number of target columns: one for each class if there are over two, or else one."""
        return len(self.classes) if len(self.classes) > 2 else 1

    def class_numbers(self, labels: Sequence[str]) -> Indices:
        """Return each label's position in `classes`, or -1 for a class that training never saw.

        In inspection, every label that is not good is defective. In regression, all get -1.
        """
        known = self.good if self.task == "inspection" else self.classes
        position = {label_key(label): number for number, label in enumerate(known)}
        number = {label: position.get(label_key(label), -1) for label in set(labels)}
        numbers = np.array([number[label] for label in labels], dtype=np.intp)
        return (numbers < 0).astype(np.intp) if self.task == "inspection" else numbers

    def encode(self, labels: Sequence[str]) -> Matrix:
        """Return the targets as (labels, width): ±1 for classes, or the values of a regression."""
        if self.task == "regression":
            try:
                values = np.array([[float(label)] for label in labels])
            except ValueError as error:
                raise ConfigError(f"Regression needs numbers as labels: {error}.") from None
            if not np.isfinite(values).all():
                raise QcsvmError("Regression needs finite numbers as labels.")
            return values
        return signs_of(self.class_numbers(labels), len(self.classes))


def signs_of(class_numbers: Indices, count: int) -> Matrix:
    """Encode class numbers as ±1: one column for two classes, or else a column for each class."""
    columns = np.arange(count) if count > 2 else [1]
    return np.where(class_numbers[:, None] == columns, 1.0, -1.0)


def predicted_classes(outputs: Matrix, threshold: float = 0.0) -> Indices:
    """Return the class number for each row of scores. A tie goes to the later class.

    The good class comes first, so a tie never passes a part. With a single column, a score at or
    above the threshold means class 1.
    """
    if outputs.shape[1] > 1:
        return outputs.shape[1] - 1 - outputs[:, ::-1].argmax(axis=1)
    return np.where(outputs[:, 0] < threshold, 0, 1)
