"""The checks that need a run's out-of-fold scores."""

from collections.abc import Iterator

import numpy as np

from qcsvm.core.arrays import Indices, Matrix
from qcsvm.data.dataset import Dataset
from qcsvm.data.labels import predicted_classes
from qcsvm.evaluation.audit.findings import Finding
from qcsvm.evaluation.metrics.scored import Scored
from qcsvm.evaluation.metrics.tail import outliers
from qcsvm.evaluation.metrics.wording import counted
from qcsvm.model.decision import Decision

_MOST_SUSPECTS = 20


def audit_scores(dataset: Dataset, scored: Scored, decision: Decision) -> Iterator[Finding]:
    targets, rows = dataset.targets, scored.rows
    if not targets.classes:
        return
    truth, guesses = dataset.classes[rows], predicted_classes(scored.outputs, decision.threshold)
    # Limits that are placed for the good parts leave some of them beyond, with the right label.
    if truth.min() == truth.max() or decision.max_false_reject_rate:
        good = np.flatnonzero(truth == truth.min())
        suspects = good[outliers(scored.scores[good])]
        suspects = suspects[np.argsort(-scored.scores[suspects])]
        why = "far above the other good ones"
    elif guesses.min() == guesses.max():
        yield Finding(
            "one_class",
            f"The model only ever predicts one class, {targets.classes[guesses[0]]}. Try "
            "class_weight: balanced, a larger C, or other features.",
        )
        return
    else:
        suspects = _like_another_class(scored.outputs, truth, guesses)
        why = "like a typical example of another class"
    if len(shown := rows[suspects[:_MOST_SUSPECTS]]):
        yield Finding(
            "mislabelled",
            f"Look at {counted(len(shown), 'example')} that may be mislabelled: each scores {why}.",
            [[f"{dataset.names[row]} (labelled {dataset.labels[row]})"] for row in shown],
        )


def _like_another_class(outputs: Matrix, truth: Indices, guesses: Indices) -> Indices:
    """The most doubtful first."""
    votes = outputs if outputs.shape[1] > 1 else np.hstack([-outputs, outputs])
    # Above zero, a score lies beyond those of most examples that truly are of the other class.
    doubt = np.full(len(truth), -np.inf)
    for number, column in enumerate(votes.T):
        is_claimed = (truth != number) & (guesses == number)
        is_claimed &= predicted_classes(outputs) == number
        if (truth == number).any():
            doubt[is_claimed] = column[is_claimed] - np.quantile(column[truth == number], 0.1)
    order = np.argsort(-doubt)
    return order[doubt[order] > 0]
