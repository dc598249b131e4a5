"""Fitting the guard, so that an ordinary photo is seldom sent to review."""

import io
import math
from collections.abc import Sequence

import numpy as np

from qcsvm.base.arrays import Array, Indices, Mask, Matrix, slices
from qcsvm.base.errors import listed
from qcsvm.base.files import printable
from qcsvm.base.progress import log
from qcsvm.base.threads import ordered_map
from qcsvm.data.images import as_image, resized, size_with_area
from qcsvm.data.rows import Rows
from qcsvm.model.guard.guard import Envelope, Guard, appearance, thumbnails
from qcsvm.model.predictor import Examples

_CELLS = 400
_MOST_EXEMPLARS = 2000
_MOST_PHOTOS_MEASURED = 6000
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


def fit_guard(
    photos: Rows, names: Sequence[str], classes: Indices, groups: Indices, has_good: bool, jobs: int
) -> Guard:
    assert photos.picture is not None
    height, width, _ = photos.picture
    across, down = size_with_area(width, height, _CELLS)
    measured = _balanced_order(classes)[:_MOST_PHOTOS_MEASURED]
    kept = measured[:_MOST_EXEMPLARS]

    def look(part: slice) -> tuple[Array, Matrix, list[bytes]]:
        pictures = photos.take(measured[part]).pictures()
        small = thumbnails(pictures, (down, across))
        shown = pictures[: max(len(kept) - part.start, 0)]
        return small, appearance(pictures, small), [_preview(picture) for picture in shown]

    batch = max(1, 1_000_000 // photos.width)
    looks = list(ordered_map(look, slices(len(measured), batch), jobs))
    small, measures = (np.concatenate([one[part] for one in looks]) for part in (0, 1))
    previews = [preview for one in looks for preview in one[2]]
    is_good = (classes[measured] == 0) & has_good
    is_used = np.ones(len(measured), bool)

    # A photo is measured as a new one would be: against no photo of its own group.
    distances = Examples.of(Rows(small[: len(kept)])).distances_from(Rows(small)).astype(np.float32)
    distances[groups[measured, None] == groups[kept]] = np.inf

    def measured_against(members: Mask) -> Matrix:
        nearest = distances[:, members[: len(kept)]].min(axis=1)
        nearest = np.sqrt(np.where(np.isfinite(nearest), nearest, 0) / small.shape[1])
        return np.column_stack([nearest, measures])

    def envelope(members: Mask, usual: Mask) -> Envelope:
        everything = measured_against(members)
        low, high = _limits(everything[members])
        return Envelope(low=low, high=high, quantiles=np.quantile(everything[usual], _QUANTILES, 0))

    if has_good:
        strays = np.flatnonzero(is_good)[_strays(measured_against(is_good)[is_good])]
        is_used[strays] = False
        if len(strays):
            log.warning(
                "Labelled good, but far from all other good photos: %s. Photos like them will "
                "get the verdict review.",
                listed([names[row] for row in measured[strays]], 5),
            )
    shown = np.flatnonzero(is_used[: len(kept)])
    return Guard(
        grid=(down, across),
        exemplars=Examples.of(Rows(small[shown])),
        classes=classes[kept[shown]],
        names=tuple(printable(names[row]) for row in kept[shown]),
        previews=np.frombuffer(b"".join(previews[place] for place in shown), np.uint8),
        preview_ends=np.cumsum([len(previews[place]) for place in shown]),
        overall=envelope(is_used, ~is_good),
        good=envelope(is_good & is_used, is_good & is_used) if has_good else None,
    )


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
