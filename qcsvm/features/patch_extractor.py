"""From a picture to its grid of tokens. It holds the network, so a model needs no download."""

from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.records import Count, Positive, StoredVector
from qcsvm.core.rows import Rows
from qcsvm.data.images import resized
from qcsvm.features.backbones.backbone import StoredBackbone, of_length_one
from qcsvm.features.backbones.files import Colour
from qcsvm.features.backbones.transformer import SharedTransformer, WithCaches
from qcsvm.features.base import Transform
from qcsvm.features.patch_grid import PatchGrid, PatchGrids
from qcsvm.features.tiling import cells_to_run, contrasts, grid_shape, share_run, tiles_of


class PatchExtractor(Transform, WithCaches):
    kind = "tokens"
    source: str
    revision: str | None
    sha256: str  # of the files that the network was read from
    network: SharedTransformer
    mean: Colour
    deviation: Colour
    size: Count
    foreground: Positive
    # The layers that the summary describes, and those of them whose mean is a place's token.
    layers: tuple[Count, ...]
    place_layers: tuple[Count, ...]
    # What the backbone's `probed` gave on the machine that trained the model.
    probe: StoredVector

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.grid_of(picture) for picture in rows.pictures()])

    @cached_property
    def backbone(self) -> StoredBackbone:
        shared = StoredBackbone.model_fields.keys() - {"arithmetic"}
        return StoredBackbone(arithmetic="float32", **{key: getattr(self, key) for key in shared})

    def grid_of(self, picture: Array) -> PatchGrid:
        patch = self.network.patch
        rows, columns = grid_shape(picture.shape[1], picture.shape[0], self.size, patch)
        if picture.shape[:2] != (rows * patch, columns * patch):
            picture = resized(picture, (columns * patch, rows * patch))
        cells = np.arange(rows * columns)
        if self.foreground < 1:
            cells = cells_to_run(contrasts(picture, patch), self.foreground)
        classes, tokens = self._tiled(picture, cells)
        places = tokens[[self.layers.index(layer) for layer in self.place_layers]].sum(axis=0)
        statistics = [
            classes,
            *(each(tokens, axis=1) for each in (np.mean, np.max, np.min, np.std)),
        ]
        return PatchGrid(
            of_length_one(places).astype(np.float16),
            cells,
            (rows, columns),
            np.stack(statistics, axis=1).astype(np.float16),
        )

    def _tiled(self, picture: Array, cells: Indices) -> tuple[Array, Array]:
        """For each layer, the tiles' mean class token and the cells' tokens."""
        patch = self.network.patch
        rows, columns = picture.shape[0] // patch, picture.shape[1] // patch
        tokens = np.empty((len(self.layers), len(cells), self.network.width), np.float32)
        classes = []
        for tile in tiles_of(rows, columns, share_run(self.foreground)):
            is_run = np.isin(tile.cells, cells)
            run, is_own = tile.cells[is_run], tile.is_own[is_run]
            top, left = np.multiply(divmod(tile.cells[0, 0], columns), patch)
            height, width = np.multiply(tile.cells.shape, patch)
            maps = self.backbone.feature_maps(
                picture[top : top + height, left : left + width], np.flatnonzero(is_run)
            )
            found = of_length_one(np.stack(maps.patches))
            tokens[:, np.searchsorted(cells, run[is_own])] = found[:, is_own]
            classes.append(of_length_one(np.stack(maps.classes)))
        return np.mean(classes, axis=0), tokens
