"""The measures by which a setting can be chosen."""

import numpy as np

from qcsvm.base.arrays import Indices, Mask, Matrix, Vector
from qcsvm.data.labels import predicted_classes
from qcsvm.metrics.figures import shares_outscored
from qcsvm.metrics.parts import Shots
from qcsvm.metrics.thresholds import escape_threshold
from qcsvm.search.selection import Criterion


def _errors(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
    return 100.0 * (predicted_classes(outputs) != predicted_classes(targets))


def _balanced_errors(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
    classes = predicted_classes(targets)
    sizes = np.bincount(classes)
    weights = len(classes) / (np.count_nonzero(sizes) * sizes[classes])
    return _errors(outputs, targets, parts) * weights


def _misranked(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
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
    def costs(outputs: Matrix, targets: Matrix, parts: Indices) -> Vector:
        is_good: Mask = targets[:, 0] < 0
        good, defective = Shots.of_one_view(parts).scores(outputs[:, 0], ~is_good)
        is_rejected = ~(good < escape_threshold(good, defective, escape_rate))
        # A rejected part's cost is shared among its shots.
        _, own, shots = np.unique(parts[is_good], return_inverse=True, return_counts=True)
        costs = np.zeros(len(parts))
        costs[is_good] = 100.0 * (is_rejected / shots)[own] * len(parts) / max(len(good), 1)
        return costs

    words = f"false rejects at {100 * escape_rate:g}% escapes"
    return Criterion("false_reject_percent", words, costs)
