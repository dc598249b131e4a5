"""Training the classifier that names the kind of a defect, on a branch's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, fixed_sample
from qcsvm.core.folds import REFIT
from qcsvm.core.labels import distinct, signs_of
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.experiment.search.features import Features
from qcsvm.model.kinds import KindClassifier, KindGuess, descriptions
from qcsvm.results.grid import CrossValidationResult
from qcsvm.svm.kernel_learner import median_distance
from qcsvm.svm.kernels.matrices import Matrices
from qcsvm.svm.learner import Svm
from qcsvm.svm.vector_learner import Fold

_MIN_PARTS_PER_KIND = 3
# The support vectors go into the model file, which should stay small.
_MAX_EXAMPLES = 500
_SVM_C = 10.0


@dataclass(frozen=True)
class KindsFit:
    """A classifier of defect kinds, and the kind that cross-validation gave each example."""

    classifier: KindClassifier
    out_of_fold: list[KindGuess]  # for each example; without a name for a good one


def fit_kinds(
    features: Features, chosen: CrossValidationResult, labels: Sequence[str], jobs: int
) -> KindsFit | None:
    """Fit and cross-validate a classifier of defect kinds on the defective training examples.

    Return None unless at least two kinds have `_MIN_PARTS_PER_KIND` parts each.
    """
    folds, kinds = features.folds, np.array(labels)
    is_defective = folds.targets[:, 0] > 0
    names = [
        name
        for name in distinct(kinds[is_defective].tolist())
        if len(np.unique(folds.parts[is_defective & (kinds == name)])) >= _MIN_PARTS_PER_KIND
    ]
    if len(names) < 2:
        return None
    members = [np.flatnonzero(is_defective & (kinds == name)) for name in names]
    most = max(_MAX_EXAMPLES // len(names), _MIN_PARTS_PER_KIND)
    used = np.sort(
        np.concatenate([own[fixed_sample(len(own), most, folds.seed)] for own in members])
    )

    def described(rows: Indices, fold: int) -> Rows:
        own = features.trainer.inputs(rows, fold)
        return descriptions(own, [chosen.maps[row] for row in rows] if chosen.maps else None)

    def fitted(fold: int) -> KindClassifier:
        rows = used[folds.numbers[used] != fold]
        return _classifier(described(rows, fold), kinds[rows].tolist(), folds.seed)

    def named(fold: int) -> tuple[Indices, list[KindGuess]]:
        rows = np.flatnonzero(is_defective & (folds.numbers == fold))
        others = np.unique(kinds[used[folds.numbers[used] != fold]]).tolist()
        if len(others) < 2 or not len(rows):
            return rows, [KindGuess(others[0] if others else "")] * len(rows)
        return rows, fitted(fold).kinds_of(described(rows, fold))

    by_row: dict[int, KindGuess] = {}
    for rows, found in ordered_map(named, range(folds.count), jobs):
        by_row |= zip(rows.tolist(), found, strict=True)
    return KindsFit(fitted(REFIT), [by_row.get(row, KindGuess()) for row in range(len(kinds))])


def _classifier(rows: Rows, labels: list[str], seed: int) -> KindClassifier:
    """Fit an SVM with a fixed setting, since each kind has too few examples to tune one."""
    names = distinct(labels)
    targets = signs_of(np.array([names.index(label) for label in labels]), len(names))
    svm = Svm(
        loss="squared_hinge", C=_SVM_C, sigma=median_distance(rows, seed), class_weight="balanced"
    )
    fit = next(Svm.path([svm], Fold(Matrices(rows, len(rows)), targets)))
    return KindClassifier(names=tuple(names), predictor=fit.predictor())
