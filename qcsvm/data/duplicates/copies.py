"""Finding photos that are one shot, though their pixels differ.

Different parts in one fixture look nearly the same, but only copies share their fine texture, the
sensor's noise included. So a pair counts when its texture is far more alike than the photo's is to
that of its further neighbours.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.progress import Progress
from qcsvm.core.threads import ordered_map
from qcsvm.data.duplicates.texture import (
    MIRRORS,
    Views,
    grain_match,
    grain_of,
    mirrored,
    shading_difference,
    unit,
)
from qcsvm.data.photos import Photos

Pairs = list[tuple[int, int]]

_NEIGHBOURS = 12
# Neighbours of these ranks are taken to be other parts in the same fixture.
_FURTHER = (30, 40, 50)
# A near-copy's detail differs by less than this share of what the other neighbours' does.
_DETAIL_RATIO = 0.35
# This near, two photos are copies even if all their neighbours are copies too.
_SAME_DETAIL = 0.002
_SAME_SHADING = 0.8
# Different parts match to about 0.3, but solar cells that were cut from one ingot to 0.59.
_SHARED_GRAIN, _SAME_GRAIN = 0.52, 0.6
_GRAIN_LEAD = 0.25
# With fewer, one mark that different parts share decides the median tile.
_FEWEST_TILES = 3


@dataclass(frozen=True)
class Copies:
    near: Pairs = field(default_factory=list)  # re-encoded, mirrored, or exposed differently
    warped: Pairs = field(default_factory=list)  # also shifted, zoomed or stretched


def find_copies(photos: Photos, digests: list[int], jobs: int) -> Copies:
    """Of exact copies, only the first takes part."""
    rows: Indices = np.sort(np.unique(np.array(digests, np.uint64), return_index=True)[1])
    if len(rows) < 2:
        return Copies()
    found: tuple[set[tuple[int, int]], ...] = set(), set()
    with Progress("Looking for copies", len(rows), "photo") as progress:
        search = _Search(photos.take(rows), jobs)
        parts = list(slices(len(rows), 64))
        for part, pairs in zip(parts, ordered_map(search.pairs, parts, jobs), strict=True):
            for first, second, is_warped in pairs:
                found[is_warped].add((int(rows[min(first, second)]), int(rows[max(first, second)])))
            progress.advance(part.stop - part.start)
    return Copies(sorted(found[0]), sorted(found[1] - found[0]))


class _Search:
    def __init__(self, photos: Photos, jobs: int) -> None:
        self._photos = photos
        self._views = list(
            ordered_map(lambda n: Views.of(self._picture(n)), range(len(photos)), jobs)
        )
        self._coarse = np.stack([unit(each.coarse) for each in self._views])

    def _picture(self, row: int) -> Array:
        return self._photos.take(slice(row, row + 1)).pictures()[0]

    def pairs(self, part: slice) -> list[tuple[int, int, bool]]:
        count = len(self._coarse)
        own = np.stack([mirrored(self._coarse[part], n) for n in range(len(MIRRORS))], axis=1)
        likeness = own.reshape(-1, own[0, 0].size) @ self._coarse.reshape(count, -1).T
        each = likeness.reshape(len(own), len(MIRRORS), count)
        return [pair for n, one in enumerate(each, part.start) for pair in self._copies_of(n, one)]

    def _copies_of(self, row: int, likeness: Array) -> Iterator[tuple[int, int, bool]]:
        views, best = self._views, likeness.max(axis=0)
        best[row] = -np.inf
        most = min(_FURTHER[-1], len(best) - 1)
        ranked = np.argpartition(-best, np.arange(most))[:most]
        neighbours = ranked[:_NEIGHBOURS]
        own_grain = cache(partial(grain_of, self._picture(row)))

        def grain(other: int) -> float:
            return grain_match(own_grain(int(likeness[:, other].argmax())), views[other].grain)

        own = [mirrored(views[row].detail, n).ravel() for n in range(len(MIRRORS))]
        others = np.array([views[other].detail.ravel() for other in neighbours], np.float32)
        alike = others @ np.array(own, np.float32).T
        apart = 1 - alike.max(axis=1)
        limit = max(_DETAIL_RATIO * np.quantile(apart, 0.8), _SAME_DETAIL)
        usual_grain = cache(lambda: np.median([grain(ranked[min(n, most) - 1]) for n in _FURTHER]))
        for other, distance, mirror in zip(neighbours, apart, alike.argmax(axis=1), strict=True):
            match = grain(other)
            shares_grain = match >= _SHARED_GRAIN and match >= usual_grain() + _GRAIN_LEAD
            coarse = mirrored(views[row].coarse, mirror), views[other].coarse
            # Strong compression wipes out the grain, but leaves the shading as it was.
            is_same = shares_grain and match >= _SAME_GRAIN
            if distance < limit and (is_same or shading_difference(*coarse) < _SAME_SHADING):
                yield row, other, False
            elif shares_grain and len(views[other].grain) >= _FEWEST_TILES:
                yield row, other, True
