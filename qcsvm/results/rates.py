"""How a model did on labelled examples, as the figures of summary.json and `evaluate`.

Accuracy, kappa and AUC judge each example's score; the counts judge the verdicts. Every bound
counts parts.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.core.labels import DEFECTIVE, GOOD, Targets, distinct, predicted_classes
from qcsvm.core.verdicts import Verdict
from qcsvm.results.bounds import upper_bound
from qcsvm.results.shots import Shots


@dataclass(frozen=True)
class RegressionFigures:
    count: int
    mse: float
    mae: float


@dataclass(frozen=True)
class ClassFigures:
    count: int
    parts: int
    # None in an inspection with no defect tested, where passing every part would be right.
    accuracy: float | None
    balanced_accuracy: float | None
    error_rate_upper: float  # of the parts with any example in a wrong class
    kappa: float | None
    roc_auc: float | None
    reviews: int
    confusion: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Escapes:
    defective: int
    escapes: int
    escape_rate: float | None
    defective_reviews: int
    defective_parts: int
    # Neither passed nor caught by their score: the guard refused them, or a view is missing.
    unusable_defective_parts: int
    reviewed_defective_parts: int
    escaped_parts: int
    part_escape_rate: float | None
    escape_rate_upper: float

    @property
    def tested_defective_parts(self) -> int:
        return self.defective_parts - self.unusable_defective_parts


@dataclass(frozen=True)
class FalseRejects:
    good: int
    false_rejects: int
    false_reject_rate: float | None
    good_reviews: int
    good_parts: int
    reviewed_good_parts: int
    rejected_parts: int
    part_false_reject_rate: float | None
    false_reject_rate_upper: float
    # Rejected or sent to review: what the line pays.
    not_passed_parts: int
    not_passed_rate: float | None
    not_passed_rate_upper: float


@dataclass(frozen=True)
class InspectionFigures(FalseRejects, Escapes, ClassFigures):
    by_kind: dict[str, Escapes]


Figures = RegressionFigures | ClassFigures


def figures_of(
    targets: Targets,
    labels: Sequence[str],
    outputs: Matrix,
    verdicts: Array,
    is_unusable: Mask,
    shots: Shots,
    threshold: float,
) -> Figures:
    if targets.task == "regression":
        misses = outputs - targets.encode(labels)
        return RegressionFigures(
            len(labels), float((misses**2).mean()), float(np.abs(misses).mean())
        )
    truth = targets.class_numbers(labels)
    of_classes = _class_figures(targets, labels, outputs, verdicts, shots, threshold)
    if targets.task != "inspection":
        return of_classes
    is_defective, kinds = truth == 1, np.array(labels)
    of_defective_parts = shots.of_defective_parts(is_defective)

    def escapes(is_counted: Mask) -> Escapes:
        is_other_view = of_defective_parts & ~is_defective
        rows = is_counted | (is_other_view & np.isin(shots.parts, shots.parts[is_counted]))
        return _escapes(verdicts[is_counted], verdicts[rows], is_unusable[rows], shots.take(rows))

    rejects = _false_rejects(
        verdicts[~is_defective], verdicts[~of_defective_parts], shots.take(~of_defective_parts)
    )
    by_kind = {kind: escapes(kinds == kind) for kind in distinct(kinds[is_defective].tolist())}
    fields = vars(of_classes) | vars(escapes(is_defective)) | vars(rejects)
    if not fields["defective_parts"] - fields["unusable_defective_parts"]:
        fields |= dict.fromkeys(("accuracy", "balanced_accuracy", "kappa"))
    return InspectionFigures(**fields, by_kind=by_kind)


def _class_figures(
    targets: Targets,
    labels: Sequence[str],
    outputs: Matrix,
    verdicts: Array,
    shots: Shots,
    threshold: float,
) -> ClassFigures:
    truth, guess = targets.class_numbers(labels), predicted_classes(outputs, threshold)
    names = [targets.classes[n] if n >= 0 else x for n, x in zip(truth, labels, strict=True)]
    pairs = Counter(zip(names, verdicts.tolist(), strict=True))
    apart = [verdict for verdict in (Verdict.REVIEW, Verdict.ERROR) if verdict in verdicts]
    is_right = truth == guess
    wrong_parts: Any = shots.any_shot(~is_right).any(axis=1)
    return ClassFigures(
        count=len(labels),
        parts=len(wrong_parts),
        accuracy=float(is_right.mean()),
        balanced_accuracy=float(np.mean([is_right[truth == n].mean() for n in np.unique(truth)])),
        error_rate_upper=upper_bound(int(wrong_parts.sum()), len(wrong_parts)),
        kappa=cohens_kappa(truth, guess),
        roc_auc=roc_auc(outputs[:, 0], truth == 1) if targets.width == 1 else None,
        reviews=_count(verdicts == Verdict.REVIEW),
        confusion={
            name: {verdict: pairs[name, verdict] for verdict in (*targets.classes, *apart)}
            for name in dict.fromkeys([*targets.classes, *distinct(names)])
        },
    )


def _escapes(labelled: Array, verdicts: Array, is_unusable: Mask, shots: Shots) -> Escapes:
    """`labelled` are the verdicts of the defective photos; the rest covers their parts' views."""
    passes = shots.any_shot(verdicts == GOOD)
    is_caught = (shots.any_shot((verdicts != GOOD) & ~is_unusable) & ~passes).any(axis=1)
    escaped, photos = _count(passes.all(axis=1)), _count(labelled == GOOD)
    tested = escaped + _count(is_caught)
    return Escapes(
        defective=len(labelled),
        escapes=photos,
        escape_rate=_share(photos, len(labelled)),
        defective_reviews=_count(labelled == Verdict.REVIEW),
        defective_parts=len(passes),
        unusable_defective_parts=len(passes) - tested,
        reviewed_defective_parts=_count(_is_reviewed(verdicts, shots)),
        escaped_parts=escaped,
        part_escape_rate=_share(escaped, tested),
        escape_rate_upper=upper_bound(escaped, tested),
    )


def _false_rejects(labelled: Array, verdicts: Array, shots: Shots) -> FalseRejects:
    is_rejected: Any = shots.any_shot(verdicts == DEFECTIVE).any(axis=1)
    count, rejected, photos = len(is_rejected), _count(is_rejected), _count(labelled == DEFECTIVE)
    not_passed = count - _count((shots.highest(verdicts != GOOD) == 0).all(axis=1))
    return FalseRejects(
        good=len(labelled),
        false_rejects=photos,
        false_reject_rate=_share(photos, len(labelled)),
        good_reviews=_count(labelled == Verdict.REVIEW),
        good_parts=count,
        reviewed_good_parts=_count(_is_reviewed(verdicts, shots)),
        rejected_parts=rejected,
        part_false_reject_rate=_share(rejected, count),
        false_reject_rate_upper=upper_bound(rejected, count),
        not_passed_parts=not_passed,
        not_passed_rate=_share(not_passed, count),
        not_passed_rate_upper=upper_bound(not_passed, count),
    )


def _is_reviewed(verdicts: Array, shots: Shots) -> Mask:
    """A missing view asks for a person too."""
    return (shots.highest(verdicts == Verdict.REVIEW) != 0).any(axis=1)


def _count(holds: Any) -> int:
    return int(holds.sum())


def _share(some: int, count: int) -> float | None:
    return some / count if count else None


def roc_auc(scores: Vector, is_positive: Mask) -> float | None:
    """How often a positive outscores a negative; a tie counts half."""
    if is_positive.all() or not is_positive.any():
        return None
    return float(shares_outscored(scores[is_positive], scores[~is_positive]).mean())


def shares_outscored(scores: Vector, others: Vector) -> Vector:
    others = np.sort(others)
    below = np.searchsorted(others, scores) + np.searchsorted(others, scores, "right")
    return below / 2 / len(others)


def cohens_kappa(truth: Indices, guess: Indices) -> float | None:
    by_chance = sum((truth == each).mean() * (guess == each).mean() for each in np.unique(guess))
    return float(((truth == guess).mean() - by_chance) / (1 - by_chance)) if by_chance < 1 else None
