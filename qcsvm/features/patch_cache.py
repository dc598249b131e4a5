"""Token grids on disk, a file for each photo. Training reads them from there, and holds none."""

import contextlib
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import atomic_file
from qcsvm.core.progress import Progress, log
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import Photos
from qcsvm.data.store import pixel_digest
from qcsvm.features.base import Transform
from qcsvm.features.cache import FOLDER_VARIABLE, cache_limit, cache_root, mark_as_used, trim
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.features.patch_grid import PatchGrid, PatchGrids

# Raise it when a tokenizer gives other tokens than before. Hours of work outlive an upgrade.
_RECIPE = 1


def _name(digest: int, shape: Sequence[int]) -> str:
    return f"{digest:016x}-{'x'.join(map(str, shape))}"


class PatchCache:
    """A missing or damaged grid is computed again. The limit is restored when this object goes."""

    def __init__(self, extractor: PatchExtractor) -> None:
        self._extractor = extractor
        settings = extractor.model_dump(exclude={"source", "revision", "network", "probe"})
        self._root, self._limit = cache_root(), cache_limit()
        self._folder = self._root / fingerprint("tokens", _RECIPE, settings)[:32]
        weakref.finalize(self, trim, self._root, self._limit)

    def grids(self, photos: Photos, jobs: int) -> PatchGrids:
        digests = photos.digests
        names = list(map(_name, digests.tolist(), photos.shapes[photos.index].tolist()))

        def read(row: int) -> PatchGrid:
            return self._grid(names[row], lambda: photos.one(row))

        rows = {self._folder / name: row for row, name in enumerate(names)}
        for path in rows:
            mark_as_used(path)
        trim(self._root, self._limit, in_use=rows)
        missing = [row for path, row in rows.items() if not path.is_file()]
        if len(missing) < len(rows):
            found = f"{len(rows) - len(missing):,} of {len(rows):,}"
            log.info("The tokens of %s photos are in the cache.", found)
        with Progress("Tokens", len(missing), "photo") as progress:
            for _ in ordered_map(read, missing, jobs):
                progress.advance()
        return PatchGrids(np.arange(len(photos)), read, photos.mask, digests)

    def grid_of(self, picture: Array) -> PatchGrid:
        name = _name(pixel_digest(picture), picture.shape)
        mark_as_used(self._folder / name)
        return self._grid(name, lambda: picture)

    def _grid(self, name: str, picture: Callable[[], Array]) -> PatchGrid:
        with contextlib.suppress(Exception), np.load(self._folder / name) as stored:
            rows, columns = stored["shape"].tolist()
            return PatchGrid(stored["tokens"], stored["cells"], (rows, columns), stored["summary"])
        grid = self._extractor.grid_of(picture())
        try:
            self._write(name, grid)
        except QcsvmError as error:
            if self._folder != Path(self._spare.name):
                log.warning("Tokens are kept for this run only: %s Set %s.", error, FOLDER_VARIABLE)
                self._folder = Path(self._spare.name)
            self._write(name, grid)
        return grid

    def _write(self, name: str, grid: PatchGrid) -> None:
        with atomic_file(self._folder / name, durable=False) as file:
            np.savez(file, **vars(grid))

    @cached_property
    def _spare(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="qcsvm-")


class _CachedExtractor(Transform):
    """It has no kind, and is never stored."""

    grid_of: Callable[[Array], PatchGrid]

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.grid_of(picture) for picture in rows.pictures()])


def with_patch_cache(transforms: Sequence[Transform]) -> tuple[Transform, ...]:
    """The same steps, for photos of a data set, which later runs will meet again."""
    return tuple(
        _CachedExtractor(grid_of=PatchCache(each).grid_of)
        if isinstance(each, PatchExtractor)
        else each
        for each in transforms
    )
