"""The measures by which a setting can be chosen."""

import numpy as np

from qcsvm.base.arrays import Indices, Matrix, Vector
from qcsvm.data.labels import predicted_classes
from qcsvm.metrics.bounds import threshold_for
from qcsvm.search.selection import Criterion


def _errors(outputs: Matrix, targets: Matrix) -> Vector:
    return 100.0 * (predicted_classes(outputs) != predicted_classes(targets))


def _balanced_errors(outputs: Matrix, targets: Matrix) -> Vector:
    classes: Indices = predicted_classes(targets)
    sizes = np.bincount(classes)
    return _errors(outputs, targets) * len(classes) / (np.count_nonzero(sizes) * sizes[classes])


ERROR = Criterion("error_percent", "error", _errors)
BALANCED_ERROR = Criterion("balanced_error_percent", "balanced error", _balanced_errors)
SQUARED_ERROR = Criterion(
    "mse", "mean squared error", lambda outputs, targets: (outputs - targets)[:, 0] ** 2, False
)


def false_rejects_at(escape_rate: float) -> Criterion:
    def costs(outputs: Matrix, targets: Matrix) -> Vector:
        scores, is_good = outputs[:, 0], targets[:, 0] < 0
        is_rejected = is_good & ~(scores < threshold_for(scores, ~is_good, escape_rate))
        return 100.0 * is_rejected * len(scores) / max(is_good.sum(), 1)

    words = f"false rejects at {100 * escape_rate:g}% escapes"
    return Criterion("false_reject_percent", words, costs)
