"""The config for a table of numbers."""

from collections import Counter
from pathlib import Path

import numpy as np

from qcsvm.data.labels import Targets, Task, one_spelling
from qcsvm.data.layouts.words import good_labels
from qcsvm.data.numbers import looks_numeric
from qcsvm.data.tables import descriptive_columns, plain_label, read_table, require_labels
from qcsvm.training.autoconfig.draft import MOST_ROWS_FOR_KERNELS, Draft, found_line
from qcsvm.training.autoconfig.validation import validation_for

_MOST_NUMBERED_CLASSES = 20


def table_draft(path: Path, good: tuple[str, ...]) -> Draft:
    ignore = descriptive_columns(path)
    table = read_table(path, ignore=ignore)
    require_labels(path, table)
    labels = one_spelling(table.labels)
    kinds = set(labels)
    good = tuple(map(plain_label, good)) or good_labels(kinds)
    task: Task = "inspection" if good else "classification"
    if not good and len(kinds) > _MOST_NUMBERED_CLASSES and all(map(looks_numeric, kinds)):
        task = "regression"
    targets = Targets.of(task, labels, good)
    classes = targets.class_numbers(labels) if targets.classes else np.zeros(len(labels))
    groups = [group or row for row, group in enumerate(table.groups or [""] * len(labels))]
    sizes = Counter(number for number, _ in set(zip(classes.tolist(), groups, strict=True)))
    values = {
        "task": task,
        "label": table.columns.label,
        "ignore": ignore,
        "is_large": len(labels) > MOST_ROWS_FOR_KERNELS,
        "validation": validation_for(list(sizes.values())),
    }
    found = found_line(labels, "rows", bool(targets.classes))
    return Draft("table.yaml", found, good, values)
