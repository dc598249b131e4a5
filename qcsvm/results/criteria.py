"""The costs by which cross-validation can choose the best setting of a grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.core.folds import Folds
from qcsvm.core.labels import predicted_classes
from qcsvm.results.rates import shares_outscored
from qcsvm.results.shots import Shots, escape_threshold
from qcsvm.svm.protocol import errors_in_percent


@dataclass(frozen=True)
class Criterion:
    """A cost, such as the error rate, that the chosen setting should make as small as possible."""

    column: str  # This is its name in grid.csv.
    words: str
    # This turns outputs, targets and parts into a cost for each example. The mean is the criterion.
    costs: Callable[[Matrix, Matrix, Indices], Vector]
    is_percent: bool = True

    def costs_in_repeats(self, outputs: Array, folds: Folds) -> Matrix:
        """Return costs as (repeats, examples), from outputs as (repeats, examples, outputs)."""
        return np.array([self.costs(each, folds.targets, folds.parts) for each in outputs])

    def spelt(self, value: float) -> str:
        """Return a value of the criterion as text for people."""
        return f"{value:.2f}%" if self.is_percent else f"{value:.4g}"


def _errors(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
    return errors_in_percent(outputs, targets)


def _balanced_errors(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
    """Return each example's error in percent, weighted so that every class counts equally."""
    classes = predicted_classes(targets)
    sizes = np.bincount(classes)
    weights = len(classes) / (np.count_nonzero(sizes) * sizes[classes])
    return _errors(outputs, targets, parts) * weights


def _misranked(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
    """Return a cost for each example, whose mean is 100% less the area under the ROC curve."""
    scores, is_second = outputs[:, 0], targets[:, 0] > 0
    costs = np.zeros(len(scores))
    if is_second.any() and not is_second.all():
        misranked = 1 - shares_outscored(scores[is_second], scores[~is_second])
        costs[is_second] = 100 * misranked / is_second.mean()
    return costs


def _squared_errors(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
    return (outputs - targets)[:, 0] ** 2


ERROR = Criterion("error_percent", "error", _errors)
BALANCED_ERROR = Criterion("balanced_error_percent", "balanced error", _balanced_errors)
MISRANKED = Criterion("misranked_percent", "misranked pairs (100% less the AUC)", _misranked)
SQUARED_ERROR = Criterion("mse", "mean squared error", _squared_errors, False)


def false_rejects_at(escape_rate: float) -> Criterion:
    """Return the criterion that counts the good parts rejected at a limit for this escape rate."""

    def costs(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
        is_good: Mask = targets[:, 0] < 0
        good, defective = Shots.of_one_view(parts).scores(outputs[:, 0], ~is_good)
        is_rejected = ~(good < escape_threshold(good, defective, escape_rate))
        # A rejected part's cost is shared among its shots.
        _, part_of_shot, shots = np.unique(parts[is_good], return_inverse=True, return_counts=True)
        costs = np.zeros(len(parts))
        costs[is_good] = (
            100.0 * (is_rejected / shots)[part_of_shot] * len(parts) / max(len(good), 1)
        )
        return costs

    words = f"false rejects at {100 * escape_rate:g}% escapes"
    return Criterion("false_reject_percent", words, costs)
