"""Putting a model together from the fitted steps, predictors and guards of its branches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.folds import Folds
from qcsvm.core.labels import predicted_classes
from qcsvm.core.learner import Fit
from qcsvm.core.progress import caution
from qcsvm.core.steps import Transform
from qcsvm.core.threads import once
from qcsvm.core.verdicts import Objection
from qcsvm.data.catalogue import Naming
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.signatures import StoredSignatures
from qcsvm.model.branch import Branch
from qcsvm.model.decision import Decision
from qcsvm.model.model import Model
from qcsvm.vision.guard.survey import GuardSurvey, survey_photos
from qcsvm.vision.regions import leading_crops
from qcsvm.vision.steps import photos_after


@dataclass(frozen=True)
class GuardFit:
    """A fitted guard, which objects to photos unlike the training ones, and its fold results."""

    survey: GuardSurvey
    size: tuple[int, int] | None  # None where it sees the region as it is
    out_of_fold: Callable[[], list[Objection]]


def survey_for_guard(
    dataset: Dataset, rows: Indices, folds: Folds, transforms: Sequence[Transform], jobs: int
) -> GuardFit | None:
    """Measure a branch's training photos and fit its guard to them. Return None for a table."""
    if not isinstance(dataset, PhotoDataset):
        return None
    region = photos_after(leading_crops(transforms), dataset.photos.take(rows))
    names = [dataset.names[row] for row in rows]
    classes = predicted_classes(folds.targets) if dataset.targets.classes else dataset.classes[rows]
    has_good, is_cached = bool(dataset.targets.good), dataset.photos.held is None
    survey = survey_photos(
        region, names, classes, folds.groups, has_good, jobs, is_cached, folds.seed
    )
    if len(survey.outliers):
        caution(
            "Labelled good, but blank, blurred or far from all other good photos: %s. Photos "
            "like them will get the verdict review.",
            listed([names[row] for row in survey.outliers], 5),
        )
    is_fixed = dataset.reader_of(dataset.views[rows[0]]).size and region.usual_size == survey.size
    size = None if is_fixed else survey.size
    return GuardFit(survey, size, once(partial(survey.out_of_fold, folds.numbers, jobs)))


def require_certified(fit: Fit) -> Fit:
    """Return the fit, or raise an error if its duality gap does not prove it optimal."""
    if not fit.converged:
        raise QcsvmError(
            f"The fit on all training rows was not certified: its duality gap is {fit.gap:.1e}. "
            "No model is written.\nRaise max_iterations or resources.memory, or lower C."
        )
    return fit


def branch_of(
    dataset: Dataset,
    transforms: Sequence[Transform],
    fit: Fit,
    guard: GuardFit | None,
    view: str = "",
    region: str = "",
) -> Branch:
    """Return the stored form of one view or region: its reader, steps, predictor and guard."""
    return Branch(
        view=view,
        region=region,
        reader=dataset.reader_of(view),
        transforms=tuple(transforms),
        predictor=require_certified(fit).predictor(),
        guard=guard.survey.guard if guard else None,
        guard_size=guard.size if guard else None,
    )


def model_of(
    dataset: Dataset,
    rows: Indices,
    branches: Sequence[Branch],
    naming: Naming,
    decision: Decision,
    review_unlike: bool = True,
) -> Model:
    """Join branches into a model, with the hashes by which it recognises its training `rows`."""
    digests, signatures = np.empty(0, np.uint64), tuple[StoredSignatures, ...]()
    if isinstance(dataset, PhotoDataset):
        digests = np.unique(dataset.photos.digests[rows])
        signatures = dataset.stored_signatures(rows)
    return Model(
        branches=tuple(branches),
        targets=dataset.targets,
        decision=decision,
        review_unlike=review_unlike,
        naming=naming,
        training_digests=digests,
        training_signatures=signatures,
    )
