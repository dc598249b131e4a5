"""A pipeline made ready for the search: its photo steps run, its column steps fitted per fold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcsvm.core.arrays import Indices, is_sparse
from qcsvm.core.budget import Budget
from qcsvm.core.cache import content_hash
from qcsvm.core.kernels.matrices import Matrices, SharedDistances
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import Photos
from qcsvm.features.base import (
    NoFeaturesError,
    PictureTransform,
    Step,
    Transform,
    apply_all,
    photos_after,
)
from qcsvm.features.patch_grid import PatchGrids
from qcsvm.features.pipeline import Pipeline, fit_columns, run_photo_steps
from qcsvm.learners.base import Fold, Shape
from qcsvm.learners.patch.examples import PatchExamples, PatchFold
from qcsvm.training.search.folds import REFIT, Folds


@dataclass(frozen=True)
class Features:
    pipeline: Pipeline
    folds: Folds
    photo_transforms: tuple[Transform, ...]
    rows: Rows  # after the photo steps
    column_transforms: dict[int, tuple[Transform, ...]]  # by fold
    grids: PatchGrids | None = None  # where the steps end in them; `rows` then has no columns

    @classmethod
    def fit(
        cls,
        pipeline: Pipeline,
        folds: Folds,
        photo_transforms: tuple[Transform, ...],
        rows: Rows | PatchGrids,
        jobs: int,
    ) -> "Features":
        numbers = range(REFIT, folds.count)
        if isinstance(rows, PatchGrids):
            empty = Rows(np.empty((len(rows), 0)))
            return cls(pipeline, folds, photo_transforms, empty, dict.fromkeys(numbers, ()), rows)

        def fitted(fold: int) -> tuple[Transform, ...]:
            train = folds.train(fold)
            return fit_columns(pipeline.column_steps, rows.take(train), folds.targets_of(train))

        if folds.preprocess_all:
            columns = dict.fromkeys(numbers, fitted(REFIT))
        else:
            columns = dict(zip(numbers, ordered_map(fitted, numbers, jobs), strict=True))
        return cls(pipeline, folds, photo_transforms, rows, columns)

    @property
    def examples(self) -> Any:
        """What the photo steps gave: `Rows`, or `PatchGrids`."""
        return self.rows if self.grids is None else self.grids

    def on_folds(self, folds: Folds, jobs: int) -> "Features":
        return self.fit(self.pipeline, folds, self.photo_transforms, self.examples, jobs)

    @property
    def are_views(self) -> bool:
        """Whether every fold's features are a choice of rows and columns from one matrix."""
        return not any(step.copies for step in self.pipeline.column_steps)

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """As fitted on all training rows."""
        return *self.photo_transforms, *self.column_transforms[REFIT]

    def of_fold(self, fold: int) -> Rows:
        """The fold's training rows, and then its held-out rows."""
        order = np.concatenate([self.folds.train(fold), self.folds.test(fold)])
        return apply_all(self.column_transforms[fold], self.rows.take(order))

    def as_refitted(self, rows: Indices) -> Any:
        """What the saved model's predictor is given for these rows."""
        return apply_all(self.column_transforms[REFIT], self.examples.take(rows))

    def fold(self, fold: int, shared: SharedDistances | None, capacity: int | None) -> Fold:
        train = self.folds.train(fold)
        matrices = Matrices(self.of_fold(fold), len(train), shared, capacity)
        targets, patches = self.folds.targets_of(train), None
        if self.grids is not None:
            patches = PatchFold(self._patch_examples(train), self.grids.take(self.folds.test(fold)))
        return Fold(matrices, targets, patches=patches)

    def widest_row(self) -> Rows:
        first = self.rows.take(slice(1))
        rows = (apply_all(transforms, first) for transforms in self.column_transforms.values())
        return max(rows, key=lambda row: row.width)

    def shape(self) -> Shape:
        """No fold is larger than this."""
        row, count = self.widest_row(), len(self.rows)
        if self.grids is not None:
            return Shape(count, count, self.grids.one(0).tokens.shape[1], 0)
        size = self.rows.nbytes if is_sparse(row.values) else 8 * count * row.width
        return Shape(count, count, row.width, size)

    def bytes_of_maps(self) -> int:
        """That one setting leaves."""
        return 0 if self.grids is None else 4 * len(self.rows) * math.prod(self.grids.one(0).shape)

    def trained_on(self, fold: int) -> str:
        """A hash of all that a fold's fit on patches is given."""
        examples = self._patch_examples(self.folds.train(fold))
        grids, masks = examples.grids, map(examples.grids.mask, examples.defective.tolist())
        # The digests stand for the steps that make pictures.
        steps = tuple(x for x in self.photo_transforms if not isinstance(x, PictureTransform))
        photos = grids.digests[grids.index], examples.is_defective, examples.groups
        return fingerprint(content_hash(steps), *photos, *map(fingerprint, masks))

    def _patch_examples(self, train: Indices) -> PatchExamples:
        assert self.grids is not None
        groups = np.tile(self.folds.groups, self.folds.copies)[train]
        is_defective = self.folds.targets_of(train)[:, 0] > 0
        numbers = np.unique(groups, return_inverse=True)[1]
        return PatchExamples(self.grids.take(train), is_defective, numbers)

    def identity(self) -> str:
        """A hash of all that stands between the data and a learner."""
        fitted: list[object] = [content_hash(self.photo_transforms)]
        folds = self.folds
        if self.grids is not None:
            # Only learners on patches read the groups and the masks.
            masks = map(self.grids.mask, np.flatnonzero(folds.targets[:, 0] > 0).tolist())
            fitted += [folds.groups, np.array([fingerprint(mask) for mask in masks])]
            fitted.append(folds.is_newer)
        return fingerprint(
            *fitted, self.pipeline.column_steps, folds.numbers, folds.targets, folds.preprocess_all
        )


@dataclass(frozen=True)
class Prepared:
    all_features: list[Features]
    left_out: list[str]  # why a pipeline leaves nothing to learn from
    budget: Budget  # less what the features hold


def prepare_features(
    pipelines: Sequence[Pipeline],
    examples: Photos | Rows,
    flips: Sequence[str],
    folds: Folds,
    jobs: int,
    budget: Budget,
    leading: Sequence[Transform] = (),
) -> Prepared:
    """The `leading` transforms are fitted already, and come before every pipeline."""
    if isinstance(examples, Photos):
        examples = photos_after(leading, examples)
    done: dict[tuple[Step, ...], tuple[tuple[Transform, ...], Rows | PatchGrids]] = {}
    held = examples if isinstance(examples, Rows) else examples.held
    prepared, failures = [], []
    for pipeline in pipelines:
        steps = pipeline.photo_steps
        try:
            if steps not in done:
                done[steps] = run_photo_steps(steps, examples, flips, jobs, budget)
                rows = done[steps][1]
                if isinstance(rows, Rows) and (held is None or rows.values is not held.values):
                    budget = budget.less(rows.nbytes)
            transforms, rows = done[steps]
            prepared.append(Features.fit(pipeline, folds, (*leading, *transforms), rows, jobs))
        except NoFeaturesError as error:
            failures.append((pipeline, error))
    if not prepared:
        raise failures[0][1]
    left_out = [f"The features {each.name} were left out. {why}" for each, why in failures]
    return Prepared(prepared, left_out, budget)
