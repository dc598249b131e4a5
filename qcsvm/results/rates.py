"""Error rates on labelled examples, as summary.json and `evaluate` give them.

An escape is a defective part that passes, and a false reject a good part that is called defective.
Accuracy, kappa and AUC are computed from each example's score, and the counts from the verdicts. A
field whose name ends in `_upper` is a 95% upper confidence bound, and counts parts, not photos.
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
    """The mean squared and mean absolute errors of a regression on `count` examples."""

    count: int
    mse: float
    mae: float


@dataclass(frozen=True)
class ClassFigures:
    """How well a classifier did, with its confusion matrix by label and then by verdict."""

    count: int
    parts: int
    # These are None in an inspection that tested no defect, where passing all would be right.
    accuracy: float | None
    balanced_accuracy: float | None
    error_rate_upper: float  # This counts a part as wrong if any of its examples is.
    kappa: float | None
    roc_auc: float | None
    reviews: int
    confusion: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Escapes:
    """How many defective photos, and how many defective parts, passed or went to review."""

    defective: int
    escapes: int
    escape_rate: float | None
    defective_reviews: int
    defective_parts: int
    # These neither passed nor were caught by their score: a photo was unusable or a view missing.
    unusable_defective_parts: int
    reviewed_defective_parts: int
    escaped_parts: int
    part_escape_rate: float | None
    escape_rate_upper: float

    @property
    def tested_defective_parts(self) -> int:
        """The number of defective parts with usable photos, on which the escape rate rests."""
        return self.defective_parts - self.unusable_defective_parts


@dataclass(frozen=True)
class FalseRejects:
    """How many good photos, and how many good parts, were called defective or went to review."""

    good: int
    false_rejects: int
    false_reject_rate: float | None
    good_reviews: int
    good_parts: int
    reviewed_good_parts: int
    rejected_parts: int
    part_false_reject_rate: float | None
    false_reject_rate_upper: float
    # These were rejected or sent to review, both of which cost the production line time.
    not_passed_parts: int
    not_passed_rate: float | None
    not_passed_rate_upper: float


@dataclass(frozen=True)
class InspectionFigures(FalseRejects, Escapes, ClassFigures):
    """All error rates of an inspection, with the escapes for each kind of defect as well."""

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
    """Compute the error rates that suit the task, from each example's label and result.

    `outputs` has a row for each example, and `threshold` is the score that parts two classes.
    """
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
    """Compute accuracy, kappa, AUC and the confusion matrix, as any classifier has them."""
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
    """Count the escapes among defective parts.

    `labelled` holds the verdicts on the photos labelled defective. The other arguments also cover
    the other views of those parts.
    """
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
    """Count the rejects among good parts.

    `labelled` holds the verdicts on all photos labelled good. The other arguments cover only those
    whose part has no defect in another view.
    """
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
    """Mark the parts that go to review, because a shot did or because a view is missing."""
    return (shots.highest(verdicts == Verdict.REVIEW) != 0).any(axis=1)


def _count(holds: Any) -> int:
    return int(holds.sum())


def _share(some: int, count: int) -> float | None:
    return some / count if count else None


def roc_auc(scores: Vector, is_positive: Mask) -> float | None:
    """Return the area under the ROC curve, or None if only one class is present."""
    if is_positive.all() or not is_positive.any():
        return None
    return float(shares_outscored(scores[is_positive], scores[~is_positive]).mean())


def shares_outscored(scores: Vector, others: Vector) -> Vector:
    """For each score, return the share of `others` that lie below it. A tie counts half."""
    others = np.sort(others)
    below = np.searchsorted(others, scores) + np.searchsorted(others, scores, "right")
    return below / 2 / len(others)


def cohens_kappa(truth: Indices, guess: Indices) -> float | None:
    """Return Cohen's kappa between two lists of classes, or None if both are all one class."""
    by_chance = sum((truth == each).mean() * (guess == each).mean() for each in np.unique(guess))
    return float(((truth == guess).mean() - by_chance) / (1 - by_chance)) if by_chance < 1 else None
