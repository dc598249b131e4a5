"""Measuring the training photos once, to fit both the guard and its out-of-fold objections."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, slices
from qcsvm.core.cache import Cache
from qcsvm.core.examples import Examples
from qcsvm.core.files import printable
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.core.verdicts import Objection
from qcsvm.data.images import as_image, size_with_area
from qcsvm.data.photos import Photos, at_size
from qcsvm.vision.guard.appearance import (
    appearance,
    are_gray,
    block_side,
    focus_of,
    shrunk,
    thumbnails,
)
from qcsvm.vision.guard.fitting import LimitsFit, Measurements
from qcsvm.vision.guard.guard import FocusGuard
from qcsvm.vision.guard.limits import quantiles_of
from qcsvm.vision.guard.traits import Traits, traits_of

_THUMBNAIL_CELLS = 400
_VALUES_PER_BATCH = 1_000_000
# A model keeps the thumbnail and a small preview of this many training photos, its exemplars.
MOST_EXEMPLARS = 1000
_MOST_LARGE_PREVIEWS = 100
_PREVIEW_AREA, _LARGE_PREVIEW_AREA = 112 * 112, 320 * 320  # in pixels
_NO_FILE = np.empty(0, np.uint8)


@dataclass(frozen=True)
class GuardSurvey:
    """The measured training photos, from which a guard is fitted to all or to each fold."""

    measurements: Measurements
    names: Sequence[str]
    grid: tuple[int, int]  # a thumbnail's rows and columns
    size: tuple[int, int]  # the width and height to which the photos were shrunk
    # The content of each preview's JPEG file, by the photo's row.
    previews: dict[int, Array]
    large_previews: dict[int, Array]
    _fits: dict[bytes, LimitsFit] = field(default_factory=dict)

    @cached_property
    def outliers(self) -> Indices:
        """Return the rows labelled good that are unusable, or far from all other good photos."""
        return np.flatnonzero(self.measurements.is_good & ~self._whole_fit.is_used)

    @cached_property
    def guard(self) -> FocusGuard:
        """Return the guard for the model, fitted to all training photos but the outliers."""
        return self.fitted_to(np.ones(len(self.names), bool))

    def fitted_to(self, is_training: Mask) -> FocusGuard:
        """Return the guard that the flagged photos alone give."""
        measured, fit = self.measurements, self._fit(is_training)
        rows = measured.exemplars[fit.is_used[measured.exemplars]]
        large = np.flatnonzero(np.isin(rows, list(self.large_previews)))
        is_good = fit.is_used & measured.is_good
        is_other = fit.is_used & ~measured.is_good
        previews, preview_ends = _end_to_end([self.previews[row] for row in rows])
        large_previews, large_ends = _end_to_end([self.large_previews[row] for row in rows[large]])
        # The drift of parts that fail is judged against the defective training photos.
        failing = measured.measures(fit.is_used)[is_other if is_other.any() else is_good]
        return FocusGuard(
            grid=self.grid,
            exemplars=Examples.of(Rows(measured.thumbnails[rows])),
            classes=measured.classes[rows],
            names=tuple(printable(self.names[row]) for row in rows),
            previews=previews,
            preview_ends=preview_ends,
            overall=fit.envelope.model_copy(update={"quantiles": quantiles_of(failing)}),
            good=fit.envelope if is_good.any() else None,
            reference=fit.reference,
            limits=fit.limits,
            large_exemplars=large,
            large_previews=large_previews,
            large_preview_ends=large_ends,
        )

    def as_trained(self, rows: Indices) -> list[Objection]:
        """Return the final guard's objection to each of these training photos."""
        measured = self.measurements
        small, looks = measured.thumbnails[rows], measured.appearances[rows]
        return self.guard.objections_to(small, looks, measured.traits[rows], measured.focus[rows])

    def out_of_fold(self, folds: Indices, jobs: int = 1) -> list[Objection]:
        """Return the objection to each training photo, from a guard that never saw its fold."""
        objections = np.empty(len(folds), object)
        trainings = [folds != fold for fold in np.unique(folds)]
        for is_training, fit in zip(
            trainings, ordered_map(self._fit, trainings, jobs), strict=True
        ):
            rows = np.flatnonzero(~is_training)
            objections[rows] = fit.objections(rows)
        return list(objections)

    @property
    def _whole_fit(self) -> LimitsFit:
        return self._fit(np.ones(len(self.names), bool))

    def _fit(self, is_training: Mask) -> LimitsFit:
        if (key := is_training.tobytes()) not in self._fits:
            self._fits[key] = self.measurements.fit(is_training)
        return self._fits[key]


def survey_photos(
    photos: Photos,
    names: Sequence[str],
    classes: Indices,
    groups: Indices,
    has_good: bool,
    jobs: int,
    is_cached: bool = False,
    seed: int = 0,
) -> GuardSurvey:
    """Measure the training photos for the guard, and choose those that the model will keep.

    `has_good` says whether class 0 means a good part, and the seed decides which photos are kept.
    Caching saves time only if the photos are not in memory, and would have to be decoded again.
    """
    side = block_side(*photos.usual_size)
    width, height = size = photos.usual_size[0] // side, photos.usual_size[1] // side
    across, down = size_with_area(width, height, _THUMBNAIL_CELLS)
    exemplars = _balanced_order(classes, seed)[:MOST_EXEMPLARS]
    is_large = has_good and height * width > _PREVIEW_AREA
    large = exemplars[classes[exemplars] == 0][: _MOST_LARGE_PREVIEWS if is_large else 0]
    shown = {_PREVIEW_AREA: set(exemplars.tolist()), _LARGE_PREVIEW_AREA: set(large.tolist())}
    cache = Cache("guard", size) if is_cached else None

    def measure(part: slice) -> tuple[Any, ...]:
        """Return a batch's small and large previews, followed by its arrays of measurements."""
        whole = photos.take(part).pictures()
        pictures = np.stack([shrunk(each, size) for each in whole])
        # A cached entry holds both previews, since a later run may choose other exemplars.
        files = [
            tuple(
                _preview(picture, area) if cache or row in rows else _NO_FILE
                for row, picture in enumerate(pictures, part.start)
            )
            for area, rows in shown.items()
        ]
        small = thumbnails(pictures, (down, across))
        looks = appearance(pictures, small)
        traits = traits_of(pictures, looks[:, 0], looks[:, 1])
        return *files, small, looks, focus_of(whole), *vars(traits).values()

    def cached(part: slice) -> tuple[Any, ...]:
        if cache is None:
            return measure(part)
        return cache.get(photos.key(part.start), lambda: measure(part))

    # Each cached entry is that of one photo, and photos of mixed sizes cannot be stacked.
    step = _VALUES_PER_BATCH // math.prod(photos.picture) if photos.picture and not cache else 1
    columns = list(zip(*ordered_map(cached, slices(len(photos), step), jobs), strict=True))
    previews, large_previews = (
        {row: file for row, file in enumerate(chain(*column)) if row in rows}
        for column, rows in zip(columns, shown.values(), strict=False)
    )
    small, looks, focus, *traits = map(np.concatenate, columns[len(shown) :])
    is_gray = are_gray(small, small.shape[1] // (down * across))
    measurements = Measurements(
        small, looks, Traits(*traits), focus, is_gray, classes, groups, has_good, exemplars, seed
    )
    return GuardSurvey(measurements, names, (down, across), size, previews, large_previews)


def _balanced_order(classes: Indices, seed: int) -> Indices:
    """Return all rows in a random order that takes one from each class in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    turn = np.empty(len(classes), np.intp)
    for number in np.unique(classes):
        members = classes[shuffled] == number
        turn[members] = np.arange(members.sum())
    return shuffled[np.argsort(turn, kind="stable")]


def _preview(picture: Array, area: int) -> Array:
    """Return the bytes of a JPEG file of the picture, shrunk to at most `area` pixels."""
    content = io.BytesIO()
    size = size_with_area(picture.shape[1], picture.shape[0], area)
    as_image(at_size(picture, size)).save(content, "JPEG", quality=75)
    return np.frombuffer(content.getvalue(), np.uint8)


def _end_to_end(files: list[Array]) -> tuple[Array, Array]:
    """Join the bytes of several files, and also return the position at which each one ends."""
    ends = np.cumsum([len(file) for file in files], dtype=np.int64)
    return np.concatenate([_NO_FILE, *files]), ends
