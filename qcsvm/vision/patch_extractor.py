"""Running a pretrained network on a picture to get its grid of tokens, and caching the grids."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, to_float16
from qcsvm.core.cache import Cache
from qcsvm.core.geometry import Size, size_of
from qcsvm.core.progress import Progress, log
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.core.rows import Rows
from qcsvm.core.steps import Transform
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import Photos, at_size, cache_key, resized_mask
from qcsvm.data.store import pixel_digest
from qcsvm.vision.backbones.backbone import StoredBackbone, l2_normalize
from qcsvm.vision.patch_grid import PatchGrid, PatchGrids
from qcsvm.vision.tiling import Tile, grid_shape, tiles_of


class PatchExtractor(Transform):
    """The fitted `tokens` step, which turns a picture into a feature vector for each patch.

    It holds the network's weights, so a model needs no download.
    """

    kind = "patch_extractor"
    backbone: StoredBackbone  # a grid's summary covers every layer that this returns
    size: Count  # pictures are scaled to about size × size pixels in all
    # A token has one part for each of these groups of layers: their sum, scaled to length 1.
    token_layers: tuple[tuple[Count, ...], ...]
    # This mask is 1 in the cells that lie on a located part. No other cell is run.
    outline: StoredMatrix | None = None

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.grid_of(picture) for picture in rows.pictures()])

    def shape_for(self, picture: Size) -> tuple[int, int]:
        """Return the rows and columns of patches for a picture of this (width, height)."""
        return grid_shape(*picture, self.size, self.backbone.stride)

    def part_cells(self, shape: tuple[int, int]) -> Mask:
        """Return a mask, of the grid's shape, of the cells that lie on the located part."""
        if self.outline is None:
            return np.ones(shape, bool)
        return resized_mask(self.outline > 0, shape[::-1])

    def tiles(self, shape: tuple[int, int]) -> list[Tile]:
        """Split a grid of this shape into tiles, and return those that show some of the part."""
        is_part = self.part_cells(shape).ravel()
        tiles = tiles_of(*shape, self._share_run(is_part))
        return [tile for tile in tiles if is_part[tile.cells[tile.is_own]].any()]

    def _share_run(self, is_part: Mask) -> float:
        return float(is_part.mean())

    def _cells_run(self, picture: Array, shape: tuple[int, int]) -> Indices:
        """Return the patches of a picture that are run, as positions in the flattened grid."""
        return np.flatnonzero(self.part_cells(shape))

    def grid_of(self, picture: Array) -> PatchGrid:
        """Compute the token grid of one (height, width, channels) picture."""
        patch, (rows, columns) = self.backbone.stride, self.shape_for(size_of(picture))
        picture = at_size(picture, (columns * patch, rows * patch))
        cells = self._cells_run(picture, (rows, columns))
        classes, tokens = self._tiled(picture, cells)
        by_number = dict(zip(self.backbone.layers, tokens, strict=True))
        groups = [_sum_of([by_number[layer] for layer in group]) for group in self.token_layers]
        joined = np.hstack([to_float16(each, len(groups) ** -0.5) for each in groups])
        summary = np.array(list(map(_statistics, classes, tokens)), np.float16)
        return PatchGrid(joined, cells, (rows, columns), summary)

    def _tiled(self, picture: Array, cells: Indices) -> tuple[Array, list[Array]]:
        """Run the network on the given cells of a picture, one tile at a time.

        Return the class tokens averaged over the tiles, as (layers, channels), and for each layer
        the cells' tokens, as (cells, channels).
        """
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
    """Add up the tokens of several layers, and scale each sum to length 1."""
    return layers[0] if len(layers) == 1 else l2_normalize(np.sum(layers, axis=0))


def _statistics(class_token: Array, tokens: Array) -> list[Array]:
    """Return the class token, and the tokens' mean, maximum, minimum and standard deviation."""
    mean = tokens.mean(axis=0)
    departures = tokens - mean
    deviation = np.sqrt(np.einsum("ij,ij->j", departures, departures) / len(tokens))
    return [class_token, mean, tokens.max(axis=0), tokens.min(axis=0), deviation]


class PatchCache:
    """The token grids that one extractor has computed, kept on disk by the photos' content."""

    def __init__(self, extractor: PatchExtractor) -> None:
        # A machine with inexact int8 products falls back to float32, and gets other tokens.
        self._extractor = extractor
        self._cache = Cache(extractor, extractor.backbone.arithmetic_here)

    def grids(self, photos: Photos, jobs: int) -> PatchGrids:
        """Compute and cache the grids that are missing, and return all the photos' grids."""
        keys = list(map(photos.key, range(len(photos))))

        def read(row: int) -> PatchGrid:
            return self._grid(keys[row], lambda: photos.one(row))

        rows = {key: row for row, key in enumerate(keys)}
        cached = set(filter(self._cache.has, rows))
        if cached:
            found = f"{len(cached):,} of {len(rows):,}"
            log.info("The tokens of %s photos are in the cache.", found)
        missing = [row for key, row in rows.items() if key not in cached]
        with Progress("Tokens", len(missing), "photo") as progress:
            for _ in ordered_map(read, missing, jobs):
                progress.advance()
        return PatchGrids(np.arange(len(photos)), read, photos.mask, photos.digests)

    def grid_of(self, picture: Array) -> PatchGrid:
        """Return one picture's token grid, from the cache if it is there."""
        return self._grid(cache_key(pixel_digest(picture), picture.shape), lambda: picture)

    def _grid(self, key: str, picture: Callable[[], Array]) -> PatchGrid:
        def computed() -> tuple[Any, ...]:
            grid = self._extractor.grid_of(picture())
            return tuple(getattr(grid, field.name) for field in fields(grid))

        return PatchGrid(*self._cache.get(key, computed))


class _CachedExtractor(Transform):
    """A stand-in for a `PatchExtractor` that reads the cache. It is never saved in a model."""

    cached_grid_of: Callable[[Array], PatchGrid]

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.cached_grid_of(picture) for picture in rows.pictures()])


def with_patch_cache(transforms: Sequence[Transform]) -> tuple[Transform, ...]:
    """Return the same transforms, with each token extractor reading and filling the cache."""
    return tuple(
        _CachedExtractor(cached_grid_of=PatchCache(each).grid_of)
        if isinstance(each, PatchExtractor)
        else each
        for each in transforms
    )
