"""Leaving out one kind of defect at a time, to see whether a new kind would be caught."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.core.progress import Progress
from qcsvm.core.threads import ordered_map
from qcsvm.data.labels import distinct
from qcsvm.training.search.features import Features
from qcsvm.training.search.folds import Folds
from qcsvm.training.search.selection import CrossValidationResult

# Each takes a fit; those with the most parts are tried.
_MOST_KINDS = 6
_LEAST_PARTS = 3


@dataclass(frozen=True)
class KindScores:
    """Of one kind's photos, and of one fold's good ones."""

    kind: str
    is_defective: Mask
    seen: Vector  # out of fold
    unseen: Vector  # from a fit without the kind


def leave_kinds_out(
    features: Features, chosen: CrossValidationResult, labels: Sequence[str], jobs: int
) -> list[KindScores]:
    folds, kinds, learner = features.folds, np.array(labels), chosen.setting.learner
    is_defective = folds.targets[:, 0] > 0
    parts = {
        kind: len(np.unique(folds.parts[is_defective & (kinds == kind)]))
        for kind in distinct(kinds[is_defective].tolist())
    }
    common = sorted(parts, key=lambda kind: -parts[kind])[:_MOST_KINDS]
    plans = {
        kind: plan
        for kind in parts
        if kind in common
        and parts[kind] >= _LEAST_PARTS
        and (plan := _without(folds, is_defective & (kinds == kind)))
    }

    def scored(kind: str) -> KindScores | None:
        fold, rows = features.on_folds(plans[kind], 1).fold(0, None, None), plans[kind].test(0)
        fit = next(learner.path([learner], fold))
        scores = KindScores(kind, is_defective[rows], chosen.outputs[rows, 0], fit.outputs[:, 0])
        return scores if fit.converged else None

    with Progress("Leaving kinds out", len(plans), "kind") as progress:
        return [each for each in progress.over(ordered_map(scored, plans, jobs)) if each]


def _without(folds: Folds, is_of_kind: Mask) -> Folds | None:
    """Fold 0 holds out the kind and some good photos. None if too little is left to train on."""
    is_good = folds.targets[:, 0] < 0
    is_tested = is_of_kind | is_good & (folds.numbers == folds.numbers[is_good].min())
    is_used = ~np.isin(folds.groups, folds.groups[is_tested])
    if min(len(np.unique(folds.groups[is_used & own])) for own in (is_good, ~is_good)) < 2:
        return None
    return replace(folds, numbers=(~is_tested).astype(np.intp), is_used=is_used)
