"""Patch grids in the cache, an entry for each photo. Training reads them there, and holds none."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, Protocol, runtime_checkable

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.cache import FeatureCache
from qcsvm.core.progress import Progress, log
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import Photos, cache_key
from qcsvm.data.store import pixel_digest
from qcsvm.features.base import Transform
from qcsvm.features.patch_grid import PatchGrid, PatchGrids

_FIELDS = tuple(field.name for field in fields(PatchGrid))


@runtime_checkable
class GridExtractor(Protocol):
    """A stored transform whose fields are all that its grids depend on."""

    def grid_of(self, picture: Array) -> PatchGrid: ...


class PatchCache:
    def __init__(self, extractor: GridExtractor) -> None:
        self._extractor, self._cache = extractor, FeatureCache(extractor, _FIELDS)

    def grids(self, photos: Photos, jobs: int) -> PatchGrids:
        keys = list(map(photos.key, range(len(photos))))

        def read(row: int) -> PatchGrid:
            return self._grid(keys[row], lambda: photos.one(row))

        rows = {key: row for row, key in enumerate(keys)}
        at_hand = set(filter(self._cache.has, rows))
        if at_hand:
            found = f"{len(at_hand):,} of {len(rows):,}"
            log.info("The tokens of %s photos are in the cache.", found)
        missing = [row for key, row in rows.items() if key not in at_hand]
        with Progress("Tokens", len(missing), "photo") as progress:
            for _ in ordered_map(read, missing, jobs):
                progress.advance()
        return PatchGrids(np.arange(len(photos)), read, photos.mask, photos.digests)

    def grid_of(self, picture: Array) -> PatchGrid:
        return self._grid(cache_key(pixel_digest(picture), picture.shape), lambda: picture)

    def _grid(self, key: str, picture: Callable[[], Array]) -> PatchGrid:
        def computed() -> tuple[Any, ...]:
            grid = self._extractor.grid_of(picture())
            return tuple(getattr(grid, name) for name in _FIELDS)

        return PatchGrid(*self._cache.get(key, computed))


class _CachedExtractor(Transform):
    """It has no kind, and is never stored."""

    cached_grid_of: Callable[[Array], PatchGrid]

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.cached_grid_of(picture) for picture in rows.pictures()])


def with_patch_cache(transforms: Sequence[Transform]) -> tuple[Transform, ...]:
    """The same steps, for photos of a data set, which later runs will meet again."""
    return tuple(
        _CachedExtractor(cached_grid_of=PatchCache(each).grid_of)
        if isinstance(each, GridExtractor)
        else each
        for each in transforms
    )
