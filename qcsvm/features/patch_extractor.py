"""From a picture to its grid of tokens. It holds the network, so a model needs no download."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.errors import QcsvmError
from qcsvm.core.records import Count, Positive, StoredVector
from qcsvm.core.rows import Rows
from qcsvm.data.images import resized
from qcsvm.features.backbones.files import Colour
from qcsvm.features.backbones.running import as_patches, network_input, normed_states
from qcsvm.features.backbones.transformer import Transformer
from qcsvm.features.base import Transform
from qcsvm.features.patch_grid import PatchGrid, PatchGrids
from qcsvm.features.tiling import cells_to_run, contrasts, grid_shape, share_run, tiles_of

# In any one number of a token. Rounding in float32 stays a hundred times below it.
_PROBE_TOLERANCE = 1e-3
_PROBE_SIDE = 3


def _of_length_one(vectors: Array) -> Array:
    return vectors / np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))


class PatchExtractor(Transform):
    kind = "tokens"
    source: str
    revision: str | None
    sha256: str  # of the files that the network was read from
    network: Transformer
    mean: Colour
    deviation: Colour
    size: Count
    foreground: Positive
    # The layers that the summary describes, and those of them whose mean is a place's token.
    layers: tuple[Count, ...]
    place_layers: tuple[Count, ...]
    # What `probed` gave on the machine that trained the model.
    probe: StoredVector

    def apply(self, rows: Rows) -> PatchGrids:
        return PatchGrids.of([self.grid_of(picture) for picture in rows.pictures()])

    def grid_of(self, picture: Array) -> PatchGrid:
        if not self.probe_error <= _PROBE_TOLERANCE:
            raise QcsvmError(
                "This machine does not compute the model's network as the one that trained it "
                f"did: a test pattern's tokens are off by {self.probe_error:.2g}. Copy the model "
                "again, and install the latest onnxruntime."
            )
        patch = self.network.patch
        rows, columns = grid_shape(picture.shape[1], picture.shape[0], self.size, patch)
        if picture.shape[:2] != (rows * patch, columns * patch):
            picture = resized(picture, (columns * patch, rows * patch))
        cells = np.arange(rows * columns)
        if self.foreground < 1:
            cells = cells_to_run(contrasts(picture, patch), self.foreground)
        classes, tokens = self._tiled(as_patches(picture, patch), cells)
        places = tokens[[self.layers.index(layer) for layer in self.place_layers]].sum(axis=0)
        statistics = [
            classes,
            *(each(tokens, axis=1) for each in (np.mean, np.max, np.min, np.std)),
        ]
        return PatchGrid(
            _of_length_one(places).astype(np.float16),
            cells,
            (rows, columns),
            np.stack(statistics, axis=1).astype(np.float16),
        )

    def _tiled(self, patches: Array, cells: Indices) -> tuple[Array, Array]:
        """For each layer, the tiles' mean class token and the cells' tokens."""
        (rows, columns), leading = patches.shape[:2], len(self.network.leading)
        tiles = tiles_of(rows, columns, share_run(self.foreground))
        positions = self._positions_for(*tiles[0].cells.shape)
        tokens = np.empty((len(self.layers), len(cells), self.network.width), np.float32)
        classes = []
        for tile in tiles:
            is_run = np.isin(tile.cells, cells)
            run, is_own = tile.cells[is_run], tile.is_own[is_run]
            found = self._tokens(patches[np.divmod(run, columns)], positions[is_run])
            tokens[:, np.searchsorted(cells, run[is_own])] = found[:, leading:][:, is_own]
            classes.append(found[:, 0])
        return np.mean(classes, axis=0), tokens

    @cached_property
    def _positions_for(self) -> Callable[[int, int], Array]:
        return lru_cache(maxsize=4)(self.network.positions_for)

    def _tokens(self, patches: Array, positions: Array) -> Array:
        levels = network_input(patches, self.mean, self.deviation)
        states = normed_states(self.network, self.layers, levels, positions)
        return _of_length_one(states * self.network.gain + self.network.shift)

    def probed(self) -> Array:
        """The last layer's class token for a fixed pattern."""
        patch = self.network.patch
        pattern = np.arange(3 * (_PROBE_SIDE * patch) ** 2) ** 2 % 251
        positions = self.network.positions_for(_PROBE_SIDE, _PROBE_SIDE)
        patches = pattern.astype(np.uint8).reshape(-1, patch, patch, 3)
        return self._tokens(patches, positions.reshape(len(patches), -1))[-1, 0]

    @cached_property
    def probe_error(self) -> float:
        return float(np.abs(self.probed() - self.probe).max())
