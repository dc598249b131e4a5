"""One look at the training photos, from which the guard and its out-of-fold verdicts follow."""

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
from qcsvm.vision.guard.appearance import appearance, block_side, focus_of, shrunk, thumbnails
from qcsvm.vision.guard.fitting import LimitsFit, Measurements
from qcsvm.vision.guard.guard import FocusGuard
from qcsvm.vision.guard.limits import quantiles_of
from qcsvm.vision.guard.traits import Traits, traits_of

_CELLS, _LEVELS_A_BATCH = 400, 1_000_000
MOST_EXEMPLARS, _MOST_LARGE_PREVIEWS = 1000, 100
_PREVIEW_AREA, _LARGE_PREVIEW_AREA = 112 * 112, 320 * 320
_NO_FILE = np.empty(0, np.uint8)


@dataclass(frozen=True)
class GuardSurvey:
    measurements: Measurements
    names: Sequence[str]
    grid: tuple[int, int]
    size: tuple[int, int]  # at which the photos were seen
    # JPEG files, by row.
    previews: dict[int, Array]
    large_previews: dict[int, Array]
    _fits: dict[bytes, LimitsFit] = field(default_factory=dict)

    @cached_property
    def strays(self) -> Indices:
        """The rows labelled good that are unusable, or far from all other good photos."""
        return np.flatnonzero(self.measurements.is_good & ~self._whole_fit.is_used)

    @cached_property
    def guard(self) -> FocusGuard:
        measured, fit = self.measurements, self._whole_fit
        rows = measured.exemplars[fit.is_used[measured.exemplars]]
        large = np.flatnonzero(np.isin(rows, list(self.large_previews)))
        is_good, is_other = fit.is_used & measured.is_good, fit.is_used & ~measured.is_good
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
        """The objections of the guard itself."""
        measured = self.measurements
        small, looks = measured.thumbnails[rows], measured.appearances[rows]
        return self.guard.objections_to(small, looks, measured.traits[rows], measured.focus[rows])

    def out_of_fold(self, folds: Indices, jobs: int = 1) -> list[Objection]:
        """The objection to each photo, from a guard that never saw its fold."""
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
) -> GuardSurvey:
    """The cache pays where a photo must be decoded again to be looked at."""
    side = block_side(*photos.usual_size)
    width, height = size = photos.usual_size[0] // side, photos.usual_size[1] // side
    across, down = size_with_area(width, height, _CELLS)
    exemplars = _balanced_order(classes)[:MOST_EXEMPLARS]
    is_large = has_good and height * width > _PREVIEW_AREA
    large = exemplars[classes[exemplars] == 0][: _MOST_LARGE_PREVIEWS if is_large else 0]
    shown = {_PREVIEW_AREA: set(exemplars.tolist()), _LARGE_PREVIEW_AREA: set(large.tolist())}
    cache = Cache("guard", size) if is_cached else None

    def look(part: slice) -> tuple[Any, ...]:
        whole = photos.take(part).pictures()
        pictures = np.stack([shrunk(each, size) for each in whole])
        # A later run may show other photos.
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

    def at_hand(part: slice) -> tuple[Any, ...]:
        return cache.get(photos.key(part.start), lambda: look(part)) if cache else look(part)

    step = _LEVELS_A_BATCH // math.prod(shape) if (shape := photos.picture) and not cache else 1
    columns = list(zip(*ordered_map(at_hand, slices(len(photos), step), jobs), strict=True))
    previews, large_previews = (
        {row: file for row, file in enumerate(chain(*column)) if row in rows}
        for column, rows in zip(columns, shown.values(), strict=False)
    )
    small, looks, focus, *traits = map(np.concatenate, columns[len(shown) :])
    measured = small, looks, Traits(*traits), focus
    measurements = Measurements(*measured, classes, groups, has_good, exemplars)
    return GuardSurvey(measurements, names, (down, across), size, previews, large_previews)


def _balanced_order(classes: Indices) -> Indices:
    """The rows shuffled, and then taken from each class in turn."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    turn = np.empty(len(classes), np.intp)
    for number in np.unique(classes):
        members = classes[shuffled] == number
        turn[members] = np.arange(members.sum())
    return shuffled[np.argsort(turn, kind="stable")]


def _preview(picture: Array, area: int) -> Array:
    content = io.BytesIO()
    size = size_with_area(picture.shape[1], picture.shape[0], area)
    as_image(at_size(picture, size)).save(content, "JPEG", quality=75)
    return np.frombuffer(content.getvalue(), np.uint8)


def _end_to_end(files: list[Array]) -> tuple[Array, Array]:
    ends = np.cumsum([len(file) for file in files], dtype=np.int64)
    return np.concatenate([_NO_FILE, *files]), ends
