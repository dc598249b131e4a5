"""From a picture to its grid of tokens. It holds the network, so a model needs no download."""

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask
from qcsvm.core.float16 import narrowed
from qcsvm.core.geometry import Size, size_of
from qcsvm.core.records import Count, Positive, StoredMatrix
from qcsvm.core.rows import Rows
from qcsvm.data.photos import at_size, resized_mask
from qcsvm.features.backbones.backbone import StoredBackbone, of_length_one
from qcsvm.features.base import Transform
from qcsvm.features.patch_grid import PatchGrid, PatchGrids
from qcsvm.features.tiling import Tile, cells_to_run, contrasts, grid_shape, share_run, tiles_of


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
        joined = np.hstack([narrowed(each, len(groups) ** -0.5) for each in groups])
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
            classes.append(of_length_one(np.stack(maps.classes)))
            found.append(maps.patches)
            places.append(np.where(tile.is_own, tile.cells, -1)[is_run])
        layers = found[0]
        if len(found) > 1:
            order = np.argsort(np.concatenate(places))[-len(cells) :]
            layers = tuple(np.vstack(each)[order] for each in zip(*found, strict=True))
        return np.mean(classes, axis=0), list(map(of_length_one, layers))


def _sum_of(layers: list[Array]) -> Array:
    return layers[0] if len(layers) == 1 else of_length_one(np.sum(layers, axis=0))


def _statistics(class_token: Array, tokens: Array) -> list[Array]:
    mean = tokens.mean(axis=0)
    departures = tokens - mean
    deviation = np.sqrt(np.einsum("ij,ij->j", departures, departures) / len(tokens))
    return [class_token, mean, tokens.max(axis=0), tokens.min(axis=0), deviation]
