"""Fitting the guard, so that an ordinary photo is seldom sent to review."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from qcsvm.base.arrays import Array, Indices, Mask, Matrix, slices
from qcsvm.base.errors import listed
from qcsvm.base.files import printable
from qcsvm.base.progress import log
from qcsvm.base.threads import ordered_map
from qcsvm.data.images import as_image, resized, size_with_area
from qcsvm.data.rows import Rows
from qcsvm.model.guard.guard import Envelope, Guard, appearance, reason_for, thumbnails
from qcsvm.model.predictor import Examples

_CELLS = 400
_MOST_EXEMPLARS = 2000
_PREVIEW_AREA = 112 * 112
_QUANTILES = (np.arange(200) + 0.5) / 200
# A limit lies beyond all but this share of the photos, by a margin.
_TAIL = 0.001
_MARGIN = 1.1
# With few photos the extremes say little, so a limit also keeps this many spreads (from the
# median to the tenth or ninetieth percentile) from the median.
# The distance gets fewer: where parts vary much, more would let a misplaced one through.
_SPREADS = np.array([2.0, 3.5, 3.5, 3.5])
_STRAY_SPREADS = 8.0
_MOST_STRAYS = 0.01


class PhotoSet(Protocol):
    """Photos of one size, which may be decoded only when asked for."""

    @property
    def picture(self) -> tuple[int, int, int] | None: ...
    def __len__(self) -> int: ...
    def take(self, rows: Indices | slice) -> "PhotoSet": ...
    def pictures(self) -> Array: ...


@dataclass(frozen=True)
class GuardSurvey:
    """The training photos, measured once, from which the guard of any subset follows."""

    grid: tuple[int, int]
    small: Array
    appearances: Matrix
    names: Sequence[str]
    classes: Indices
    has_good: bool
    exemplars: Indices
    previews: list[bytes]
    distances: Array  # from each photo to each exemplar; infinite within a group

    @cached_property
    def strays(self) -> Indices:
        """The rows labelled good that are unusable, or far from all other good photos."""
        return self._strays_among(np.ones(len(self.classes), bool))

    def guard(self) -> Guard:
        is_used = ~np.isin(np.arange(len(self.classes)), self.strays)
        is_good = self._is_good
        shown = np.flatnonzero(is_used[self.exemplars])
        rows = self.exemplars[shown]
        return Guard(
            grid=self.grid,
            exemplars=Examples.of(Rows(self.small[rows])),
            classes=self.classes[rows],
            names=tuple(printable(self.names[row]) for row in rows),
            previews=np.frombuffer(b"".join(self.previews[place] for place in shown), np.uint8),
            preview_ends=np.cumsum([len(self.previews[place]) for place in shown]),
            overall=self._envelope(is_used, ~is_good if not is_good.all() else is_used),
            good=self._envelope(is_good & is_used, is_good & is_used) if self.has_good else None,
        )

    def out_of_fold(self, folds: Indices, would_pass: Mask) -> list[str]:
        """Each photo's reason for review, or "", from a guard that never saw its fold."""
        reasons = [""] * len(folds)
        for fold in np.unique(folds):
            is_used = folds != fold
            is_used[self._strays_among(is_used)] = False
            for as_good in (True, False):
                members = is_used & self._is_good if as_good else is_used
                rows = np.flatnonzero((folds == fold) & ((would_pass & self.has_good) == as_good))
                if not members.any() or not len(rows):
                    continue
                measures = self._measured_against(members)
                low, high = _limits(measures[members])
                for row in rows[((measures[rows] < low) | (measures[rows] > high)).any(axis=1)]:
                    reasons[row] = reason_for(measures[row], low, high, as_good)
        return reasons

    @property
    def _is_good(self) -> Mask:
        return (self.classes == 0) & self.has_good

    def _measured_against(self, members: Mask) -> Matrix:
        nearest = self.distances.min(axis=1, where=members[self.exemplars], initial=np.inf)
        nearest = np.sqrt(np.where(np.isfinite(nearest), nearest, 0) / self.small.shape[1])
        return np.column_stack([nearest, self.appearances])

    def _envelope(self, members: Mask, usual: Mask) -> Envelope:
        everything = self._measured_against(members)
        low, high = _limits(everything[members])
        return Envelope(low=low, high=high, quantiles=np.quantile(everything[usual], _QUANTILES, 0))

    def _strays_among(self, members: Mask) -> Indices:
        is_good = members & self._is_good
        if not is_good.any():
            return np.empty(0, np.intp)
        return np.sort(np.flatnonzero(is_good)[_strays(self._measured_against(is_good)[is_good])])


def survey_photos(
    photos: PhotoSet,
    names: Sequence[str],
    classes: Indices,
    groups: Indices,
    has_good: bool,
    jobs: int,
) -> GuardSurvey:
    assert photos.picture is not None
    height, width, channels = photos.picture
    across, down = size_with_area(width, height, _CELLS)
    exemplars = _balanced_order(classes)[:_MOST_EXEMPLARS]
    is_exemplar = np.isin(np.arange(len(photos)), exemplars)

    def look(part: slice) -> tuple[Array, Matrix, list[bytes]]:
        pictures = photos.take(part).pictures()
        small = thumbnails(pictures, (down, across))
        shown = zip(pictures, is_exemplar[part], strict=True)
        return small, appearance(pictures, small), [_preview(x) if on else b"" for x, on in shown]

    batch = max(1, 1_000_000 // (height * width * channels))
    looks = list(ordered_map(look, slices(len(photos), batch), jobs))
    small, measures = (np.concatenate([one[part] for one in looks]) for part in (0, 1))
    previews = [preview for one in looks for preview in one[2]]
    # A photo is measured as a new one would be: against no photo of its own group.
    distances = Examples.of(Rows(small[exemplars])).distances_from(Rows(small)).astype(np.float32)
    distances[groups[:, None] == groups[exemplars]] = np.inf
    previews = [previews[row] for row in exemplars]
    return GuardSurvey(
        (down, across), small, measures, names, classes, has_good, exemplars, previews, distances
    )


def fit_guard(
    photos: Rows, names: Sequence[str], classes: Indices, groups: Indices, has_good: bool, jobs: int
) -> Guard:
    survey = survey_photos(photos, names, classes, groups, has_good, jobs)
    if len(survey.strays):
        log.warning(
            "Labelled good, but far from all other good photos: %s. Photos like them will "
            "get the verdict review.",
            listed([names[row] for row in survey.strays], 5),
        )
    return survey.guard()


def _strays(measures: Matrix) -> Indices:
    """The few photos, such as a black frame, that would stretch the limits until all passes."""
    lower, median, upper = np.quantile(measures, [0.1, 0.5, 0.9], axis=0)
    # Half a gray level is the least spread, since thumbnails are rounded.
    above = (measures - median) / (upper - median).clip(0.5)
    below = (median - measures) / (median - lower).clip(0.5)
    below[:, 1:][measures[:, 1:] < lower[1:] / 3] = np.inf
    excess = np.maximum(above, below).max(axis=1)
    worst = np.argsort(-excess, kind="stable")[: math.ceil(_MOST_STRAYS * len(measures))]
    return worst[excess[worst] > _STRAY_SPREADS]


def _balanced_order(classes: Indices) -> Indices:
    """The rows shuffled, and then taken from each class in turn."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    turn = np.empty(len(classes), np.intp)
    for number in np.unique(classes):
        members = classes[shuffled] == number
        turn[members] = np.arange(members.sum())
    return shuffled[np.argsort(turn, kind="stable")]


def _preview(picture: Array) -> bytes:
    size = size_with_area(picture.shape[1], picture.shape[0], _PREVIEW_AREA)
    content = io.BytesIO()
    is_small = size == picture.shape[1::-1]
    as_image(picture if is_small else resized(picture, size)).save(content, "JPEG", quality=75)
    return content.getvalue()


def _limits(measures: Matrix) -> tuple[Array, Array]:
    shares = [_TAIL, 0.1, 0.5, 0.9, 1 - _TAIL]
    lowest, lower, median, upper, highest = np.quantile(measures, shares, axis=0)
    spreads = _SPREADS * (1 + 20 / len(measures))
    high = np.maximum(highest * _MARGIN, median + spreads * (upper - median))
    # However wide the spread, a black or blank photo must fall below its limit.
    low = np.minimum(lowest / _MARGIN, np.maximum(median - spreads * (median - lower), lowest / 2))
    low[0] = 0
    # Thumbnails are rounded to whole levels, which alone can move a measure this much.
    high += 0.25
    return low, high
