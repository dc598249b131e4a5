"""Cross-validating the chosen setting again, with fewer good or fewer defective parts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Mask, Matrix, Vector
from qcsvm.evaluation.metrics.figures import shares_outscored
from qcsvm.training.results.learning_curve import ClassCurve, CurvePoint, LearningCurve
from qcsvm.training.search.folds import Folds

_SHARES = (0.25, 0.5)
_DRAWS = 2
_LEAST_GROUPS = 2
# So that a half, and a quarter, still leave every fold something to train on.
GROUPS_FOR_A_CURVE = 8


def learning_curve(
    folds: Folds, outputs: Matrix, cross_validate: Callable[[Folds], Matrix]
) -> LearningCurve | None:
    """Every example is scored at every point, so the points differ only in what was trained on."""
    is_defective = folds.targets[:, 0] > 0
    classes = ~is_defective, is_defective
    if min(len(np.unique(folds.groups[members])) for members in classes) < GROUPS_FOR_A_CURVE:
        return None
    return LearningCurve.of(*(_curve(folds, own, outputs, cross_validate) for own in classes))


def _curve(
    folds: Folds, is_member: Mask, outputs: Matrix, cross_validate: Callable[[Folds], Matrix]
) -> ClassCurve:
    def parts(is_used: Mask) -> int:
        return len(np.unique(folds.parts[is_member & is_used]))

    points = []
    for share in _SHARES:
        draws = [_thinned(folds, is_member, share, seed) for seed in range(_DRAWS)]
        scores = [cross_validate(replace(folds, is_used=is_used)) for is_used in draws]
        costs = np.mean([_misranked(each, folds) for each in scores], axis=0)
        mean_parts = round(float(np.mean(list(map(parts, draws)))))
        points.append(CurvePoint(mean_parts, float(costs[is_member].mean())))
    whole = _misranked(outputs, folds)
    points.append(CurvePoint(parts(is_member), float(whole[is_member].mean())))
    return ClassCurve(points, *_mean_and_error(costs - whole, folds))


def _thinned(folds: Folds, is_member: Mask, share: float, seed: int) -> Mask:
    """Whole groups of the class go, evenly from all folds."""
    groups, first = np.unique(folds.groups[is_member], return_index=True)
    order = np.random.default_rng(seed).permutation(len(groups))
    numbers = folds.numbers[is_member][first][order]
    turns = np.array([(numbers[:place] == fold).sum() for place, fold in enumerate(numbers)])
    count = max(round(share * len(groups)), _LEAST_GROUPS)
    return ~is_member | np.isin(
        folds.groups, groups[order][np.argsort(turns, kind="stable")[:count]]
    )


def _misranked(outputs: Matrix, folds: Folds) -> Vector:
    """For each example, the percentage of the other class that is on the wrong side of it."""
    scores, is_defective = outputs[:, 0], folds.targets[:, 0] > 0
    costs = np.empty(len(scores))
    costs[is_defective] = 1 - shares_outscored(scores[is_defective], scores[~is_defective])
    costs[~is_defective] = shares_outscored(scores[~is_defective], scores[is_defective])
    return 100 * costs


def _mean_and_error(differences: Vector, folds: Folds) -> tuple[float, float]:
    """DeLong's standard error of a difference in AUC, with groups in place of examples."""
    is_defective, variance = folds.targets[:, 0] > 0, 0.0
    for members in (is_defective, ~is_defective):
        own, groups = differences[members], folds.groups[members]
        variance += (np.bincount(groups, own - own.mean()) ** 2).sum() / len(own) ** 2
    return float(differences[is_defective].mean()), float(np.sqrt(variance))
