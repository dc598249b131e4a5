"""Putting a model together from what a run or a chain fitted."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.base.arrays import Indices
from qcsvm.base.errors import QcsvmError
from qcsvm.base.files import printable
from qcsvm.data.dataset import Dataset
from qcsvm.data.joints import is_synthetic
from qcsvm.data.labels import distinct
from qcsvm.features.base import Transform, apply_all
from qcsvm.learners.base import Fit, Learner
from qcsvm.model.decision import Decision
from qcsvm.model.guard.fitting import fit_guard
from qcsvm.model.guard.guard import Guard
from qcsvm.model.model import Model, leading_crops


def guard_for(
    dataset: Dataset, rows: Indices, groups: Indices, transforms: Sequence[Transform], jobs: int
) -> Guard | None:
    if dataset.rows.picture is None:
        return None
    photos = dataset.rows.take(rows)
    if crops := leading_crops(transforms):
        photos = apply_all(crops, photos)
    names, labels = ([each[row] for row in rows] for each in (dataset.names, dataset.labels))
    classes, has_good = dataset.targets.class_numbers(labels), bool(dataset.targets.good)
    return fit_guard(photos, names, classes, groups[rows], has_good, jobs)


def require_certified(fit: Fit) -> Fit:
    if not fit.converged:
        raise QcsvmError(
            f"The fit on all training rows was not certified: its duality gap is {fit.gap:.1e}. "
            "No model is written.\nRaise max_iterations or resources.memory, or lower C."
        )
    return fit


def assemble(
    dataset: Dataset,
    rows: Indices,
    transforms: Sequence[Transform],
    fit: Fit,
    guard: Guard | None,
    decision: Decision,
    review_unlike: bool = True,
) -> Model:
    digests = np.array(dataset.digests, np.uint64)
    return Model(
        reader=dataset.reader,
        transforms=tuple(transforms),
        predictor=require_certified(fit).predictor(),
        targets=dataset.targets,
        decision=decision,
        guard=guard,
        review_unlike=review_unlike,
        training_digests=np.unique(digests[rows] if len(digests) else digests),
    )


def certificate_of(learner: Learner, fit: Fit) -> dict[str, Any]:
    return {
        "gap": fit.gap,
        "converged": fit.converged,
        "nonzeros": int(fit.nonzeros),
        "size": int(fit.size),
        "covers": learner.certificate(),
    }


def data_facts(dataset: Dataset, path: object, rows: Indices) -> dict[str, Any]:
    counts = Counter(dataset.labels[row] for row in rows) if dataset.targets.classes else {}
    sizes = Counter(dataset.source_sizes).most_common(1)
    return {
        "path": printable(str(path)),
        "fingerprint": dataset.fingerprint,
        "synthetic": bool(dataset.digests) and is_synthetic(Path(dataset.names[0])),
        "task": dataset.targets.task,
        "count": len(dataset.labels),
        "usual_size": list(sizes[0][0]) if sizes else None,
        "bits": (8 if dataset.rows.values.dtype == np.uint8 else 16) if sizes else None,
        "training": len(rows),
        "training_labels": {printable(label): counts[label] for label in distinct(counts)},
        "skipped": [printable(problem) for problem in dataset.skipped],
    }
