"""Reasons to distrust a result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from qcsvm.audit.copies import Copies
from qcsvm.audit.shortcuts import find_shortcuts
from qcsvm.base.arrays import Indices, Matrix
from qcsvm.data.dataset import Dataset
from qcsvm.data.labels import predicted_classes
from qcsvm.data.source import DataSource
from qcsvm.data.splits import join_groups
from qcsvm.metrics.bounds import upper_bound
from qcsvm.metrics.wording import bound

_FEW_DEFECTS = 30
_MOST_SUSPECTS = 20
# The checks that need a run's scores.
AFTER_A_RUN = ("one_class", "mislabelled")


@dataclass(frozen=True)
class Finding:
    check: str
    message: str
    # Each inner list is one case: a file, or files that belong together.
    files: list[list[str]] = field(default_factory=list)


def audit_data(dataset: Dataset, source: DataSource, folds: int, copies: Copies) -> list[Finding]:
    findings = [Finding("decoding", note) for note in dataset.notes]
    if dataset.skipped:
        message = f"{len(dataset.skipped):,} unreadable photos were left out."
        findings.append(Finding("skipped", message, [[problem] for problem in dataset.skipped]))
    classes = dataset.targets.class_numbers(dataset.labels)
    if dataset.digests:
        findings += _copies(dataset, source, classes, copies)
    if dataset.targets.classes:
        findings += _too_few(dataset, classes[~dataset.is_test], folds)
        if dataset.digests:
            findings += _shortcuts(dataset, classes)
    return findings


def _sets(groups: Indices) -> list[list[int]]:
    members = defaultdict(list)
    for row, group in enumerate(groups.tolist()):
        members[group].append(row)
    return [rows for rows in members.values() if len(rows) > 1]


def _copies(
    dataset: Dataset, source: DataSource, classes: Indices, copies: Copies
) -> Iterator[Finding]:
    count, digests = len(classes), dataset.digests
    exact = join_groups(count, [digests])
    near = join_groups(count, [digests], copies.near)
    warped = join_groups(count, [digests], copies.near + copies.warped)

    def mixed(groups: Indices, keys: Indices) -> list[list[int]]:
        return [rows for rows in _sets(groups) if len(set(keys[rows])) > 1]

    def advice(key: str, is_grouped: bool) -> str:
        risk = f"Split over folds, they flatter the figures; data.{key} keeps them together."
        return together if is_grouped else risk

    together = "Each set stays within one fold, or within the holdout."
    near_advice = advice("group_near_copies", source.groups_copies)
    warped_advice = advice("group_warped_copies", source.group_warped_copies)
    for check, sets, what, then in (
        ("exact_copies", _sets(exact), "exact copies", together),
        ("near_copies", mixed(near, exact), "near-copies", near_advice),
        (
            "warped_copies",
            mixed(warped, near),
            "likely shifted, zoomed or stretched copies",
            warped_advice,
        ),
        ("opposite_labels", mixed(near, classes), "copies with opposite labels", "Relabel them."),
    ):
        if sets:
            message = f"{sum(map(len, sets)):,} photos are {what}, in {len(sets):,} set(s). {then}"
            yield Finding(check, message, [[dataset.names[row] for row in rows] for rows in sets])


def _too_few(dataset: Dataset, classes: Indices, folds: int) -> Iterator[Finding]:
    for number, name in enumerate(dataset.targets.classes):
        rows = np.flatnonzero(classes == number).tolist()
        if len(rows) < folds:
            message = (
                f"Too few examples are {name} for the folds: {len(rows)} for {folds} folds, so "
                "some folds hold none. Add more, or lower validation.folds."
            )
            yield Finding("too_few", message, [[dataset.names[row]] for row in rows])
        elif dataset.targets.task == "inspection" and number and len(rows) < _FEW_DEFECTS:
            yield Finding(
                "too_few",
                f"Only {len(rows)} parts are defective. Even if none escapes, they show no "
                f"escape rate below {bound(upper_bound(0, len(rows)))}.",
            )


def _shortcuts(dataset: Dataset, classes: Indices) -> Iterator[Finding]:
    for shortcut in find_shortcuts(dataset, classes):
        yield Finding(
            "shortcut",
            f"A shortcut: {shortcut.what} alone predicts the label with a balanced accuracy of "
            f"{shortcut.balanced_accuracy:.0%} (chance is {shortcut.chance:.0%}). A model may "
            "learn that instead of the defects; take all classes' photos in the same way.",
            [[f"{dataset.names[row]} ({value})"] for row, value in shortcut.examples],
        )


def audit_scores(
    dataset: Dataset, rows: Indices, outputs: Matrix, threshold: float
) -> Iterator[Finding]:
    """From the out-of-fold outputs of those rows."""
    targets = dataset.targets
    if not targets.classes:
        return
    guesses = predicted_classes(outputs, threshold)
    if guesses.min() == guesses.max():
        yield Finding(
            "one_class",
            f"The model only ever predicts one class, {targets.classes[guesses[0]]}. Try "
            "class_weight: balanced, a larger C, or other features.",
        )
        return
    truth = targets.class_numbers([dataset.labels[row] for row in rows])
    votes = outputs if targets.width > 1 else np.hstack([-outputs, outputs])
    # Above zero, a score lies beyond those of most examples that truly are of the other class.
    doubt = np.full(len(rows), -np.inf)
    for number, column in enumerate(votes.T):
        is_claimed = (
            (truth != number) & (guesses == number) & (predicted_classes(outputs) == number)
        )
        if (truth == number).any():
            doubt[is_claimed] = column[is_claimed] - np.quantile(column[truth == number], 0.1)
    suspects = [place for place in np.argsort(-doubt)[:_MOST_SUSPECTS] if doubt[place] > 0]
    if suspects:
        yield Finding(
            "mislabelled",
            f"These {len(suspects)} are the most likely to be mislabelled: each scores like a "
            "typical example of another class. Look at them.",
            [[f"{dataset.names[rows[n]]} (labelled {dataset.labels[rows[n]]})"] for n in suspects],
        )


def case_words(files: Sequence[str], most: int | None) -> str:
    shown = files[:most]
    return " = ".join(shown) + f" and {len(files) - len(shown):,} more" * (shown != files)


def finding_lines(findings: Sequence[Finding], most_cases: int | None = None) -> Iterator[str]:
    for finding in findings:
        yield f"- {finding.message}"
        shown = finding.files[:most_cases]
        for case in shown:
            yield "    " + case_words(case, most_cases)
        if len(shown) < len(finding.files):
            yield f"    and {len(finding.files) - len(shown):,} more"
