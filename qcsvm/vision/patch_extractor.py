"""From a picture to its grid of tokens. It holds the network, so a model needs no download."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, to_float16
from qcsvm.core.cache import Cache
from qcsvm.core.geometry import Size, size_of
from qcsvm.core.progress import Progress, log
from qcsvm.core.records import Count, Positive, StoredMatrix
from qcsvm.core.rows import Rows
from qcsvm.core.steps import Transform
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import Photos, at_size, cache_key, resized_mask
from qcsvm.data.store import pixel_digest
from qcsvm.vision.backbones.backbone import StoredBackbone, l2_normalize
from qcsvm.vision.patch_grid import PatchGrid, PatchGrids
from qcsvm.vision.tiling import Tile, cells_to_run, contrasts, grid_shape, share_run, tiles_of


class PatchExtractor(Transform):
    kind = "patch_extractor"
    backbone: StoredBackbone  # the summary describes all of its layers
    size: Count
    foreground: Positive
    # A token is a vector for each of these groups: the sum of the group's layers, at length 1.
    token_layers: tuple[tuple[Count, ...], ...]
    # Over the grid: 1 for the cells of a located part. No other cell is run.
    outline: StoredMatrix | None = None

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.grid_of(picture) for picture in rows.pictures()])

    def shape_for(self, picture: Size) -> tuple[int, int]:
        """The grid's rows and columns."""
        return grid_shape(*picture, self.size, self.backbone.stride)

    def part_cells(self, shape: tuple[int, int]) -> Mask:
        if self.outline is None:
            return np.ones(shape, bool)
        return resized_mask(self.outline > 0, shape[::-1])

    def tiles(self, shape: tuple[int, int]) -> list[Tile]:
        """Those that hold some of the part."""
        is_part = self.part_cells(shape).ravel()
        tiles = tiles_of(*shape, share_run(self.foreground) * is_part.mean())
        return [tile for tile in tiles if is_part[tile.cells[tile.is_own]].any()]

    def grid_of(self, picture: Array) -> PatchGrid:
        patch, (rows, columns) = self.backbone.stride, self.shape_for(size_of(picture))
        picture = at_size(picture, (columns * patch, rows * patch))
        cells = np.flatnonzero(self.part_cells((rows, columns)))
        if self.foreground < 1:
            cells = cells_to_run(contrasts(picture, patch), self.foreground)
        classes, tokens = self._tiled(picture, cells)
        by_number = dict(zip(self.backbone.layers, tokens, strict=True))
        groups = [_sum_of([by_number[layer] for layer in group]) for group in self.token_layers]
        joined = np.hstack([to_float16(each, len(groups) ** -0.5) for each in groups])
        summary = np.array(list(map(_statistics, classes, tokens)), np.float16)
        return PatchGrid(joined, cells, (rows, columns), summary)

    def _tiled(self, picture: Array, cells: Indices) -> tuple[Array, list[Array]]:
        """For each layer, the tiles' mean class token and the cells' tokens."""
        backbone, patch = self.backbone, self.backbone.stride
        rows, columns = picture.shape[0] // patch, picture.shape[1] // patch
        classes, found, places = [], [], []
        for tile in self.tiles((rows, columns)):
            is_run = np.isin(tile.cells, cells)
            top, left = np.multiply(divmod(tile.cells[0, 0], columns), patch)
            height, width = np.multiply(tile.cells.shape, patch)
            maps = backbone.feature_maps(
                picture[top : top + height, left : left + width], np.flatnonzero(is_run)
            )
            classes.append(l2_normalize(np.stack(maps.classes)))
            found.append(maps.patches)
            places.append(np.where(tile.is_own, tile.cells, -1)[is_run])
        layers = found[0]
        if len(found) > 1:
            order = np.argsort(np.concatenate(places))[-len(cells) :]
            layers = tuple(np.vstack(each)[order] for each in zip(*found, strict=True))
        return np.mean(classes, axis=0), list(map(l2_normalize, layers))


def _sum_of(layers: list[Array]) -> Array:
    return layers[0] if len(layers) == 1 else l2_normalize(np.sum(layers, axis=0))


def _statistics(class_token: Array, tokens: Array) -> list[Array]:
    mean = tokens.mean(axis=0)
    departures = tokens - mean
    deviation = np.sqrt(np.einsum("ij,ij->j", departures, departures) / len(tokens))
    return [class_token, mean, tokens.max(axis=0), tokens.min(axis=0), deviation]


_FIELDS = tuple(field.name for field in fields(PatchGrid))


class PatchCache:
    def __init__(self, extractor: PatchExtractor) -> None:
        # A machine whose int8 is unsound runs the same network in float32, with other tokens.
        self._extractor = extractor
        self._cache = Cache(extractor, extractor.backbone.arithmetic_here)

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
        if isinstance(each, PatchExtractor)
        else each
        for each in transforms
    )
