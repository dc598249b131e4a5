"""The output of the `tokens` step: a feature vector, or token, for each patch of a photo.

A photo is divided into a grid of square patches. A patch's position in that grid is its cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, to_float32


def by_layer(tokens: Array, channels: int, layer: int) -> Array:
    """Return one layer's part of tokens that hold several layers side by side.

    `tokens` has the shape (count, layers · channels). The result has the shape (count, channels),
    in float32, and each of its rows has length 1.
    """
    columns = tokens[:, layer * channels : (layer + 1) * channels]
    return to_float32(columns, (tokens.shape[1] / channels) ** 0.5)


@dataclass(frozen=True, eq=False)
class PatchGrid:
    """The tokens of one photo, with the position of each in the photo's grid of patches."""

    # (count, width) in float16. A row holds several layers side by side, and has length 1.
    tokens: Array
    cells: Indices  # where in the flattened grid each token's patch lies
    shape: tuple[int, int]  # the grid's rows and columns; background patches have no token
    # (layers, 5, channels) in float16. It describes the whole photo: for each layer, the class
    # token and then the mean, maximum, minimum and standard deviation of the patches' tokens.
    summary: Array

    @cached_property
    def matrix(self) -> Array:
        """Return the tokens, with all their layers, as a (count, width) matrix in float32."""
        return to_float32(self.tokens)

    @cached_property
    def layers(self) -> list[Array]:
        """Return the tokens of each network layer as (count, channels), the earliest first."""
        width, channels = self.tokens.shape[1], self.summary.shape[-1]
        return [by_layer(self.tokens, channels, layer) for layer in range(width // channels)]

    def spread(self, values: Array, fill: float) -> Array:
        """Lay one value for each token out as a (rows, columns) map, with `fill` in other cells."""
        grid = np.full(self.shape, fill, np.float32)
        grid.flat[self.cells] = values
        return grid

    def window(self, left: int, top: int, width: int, height: int) -> "PatchGrid":
        """Crop the grid to a rectangle that is given in cells.

        If the rectangle holds no token, it gets the nearest one, so that no grid is empty.
        """
        places = np.stack(np.divmod(self.cells, self.shape[1]), axis=1) - (top, left)
        inside = places.clip(0, (height - 1, width - 1))
        distances = np.abs(places - inside).sum(axis=1)
        kept = np.flatnonzero(distances == 0) if distances.min() == 0 else [distances.argmin()]
        cells = inside[kept] @ (width, 1)
        return replace(self, tokens=self.tokens[kept], cells=cells, shape=(height, width))

    def covered(self, mask: Mask) -> Array:
        """Count, for each token, the pixels of its patch that a mask of the picture marks."""
        ys, xs = np.nonzero(mask)
        (rows, columns), (height, width) = self.shape, mask.shape
        # A pixel belongs to the cell that holds its centre.
        cell_rows = (2 * ys + 1) * rows // (2 * height)
        cell_columns = (2 * xs + 1) * columns // (2 * width)
        return np.bincount(cell_rows * columns + cell_columns, minlength=rows * columns)[self.cells]


@dataclass(frozen=True)
class PatchGrids:
    """The token grids of a list of photos, each of which is read only when it is asked for."""

    index: Indices  # for each position of the list, the number that `read` takes
    read: Callable[[int], PatchGrid]
    read_mask: Callable[[int], Mask | None]
    digests: Array  # a hash of each photo's pixels, indexed by the number that `read` takes

    @classmethod
    def of(cls, grids: Sequence[PatchGrid], masks: Sequence[Mask | None] = ()) -> Self:
        """Wrap grids that are already in memory, with an optional defect mask for each."""
        numbers = np.arange(len(grids))
        read_mask = masks.__getitem__ if masks else lambda _: None
        return cls(numbers, grids.__getitem__, read_mask, numbers.astype(np.uint64))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Indices | slice) -> Self:
        """Return the grids at these positions of the list, without reading any."""
        return replace(self, index=self.index[rows])

    def one(self, row: int) -> PatchGrid:
        """Read the grid at this position of the list."""
        return self.read(int(self.index[row]))

    def mask(self, row: int) -> Mask | None:
        """Read the defect mask of the photo at this position, or return None if it has none."""
        return self.read_mask(int(self.index[row]))
