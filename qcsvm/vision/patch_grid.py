"""What the `tokens` step gives: for each photo, a description of each of its places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, to_float32


def by_layer(tokens: Array, channels: int, layer: int) -> Array:
    """One layer of some tokens, in float32 and at length 1."""
    own = tokens[:, layer * channels : (layer + 1) * channels]
    return to_float32(own, (tokens.shape[1] / channels) ** 0.5)


@dataclass(frozen=True, eq=False)
class PatchGrid:
    tokens: Array  # (count, width) in float16: its layers side by side, together of length 1
    cells: Indices  # where in the flattened grid each token's patch lies
    shape: tuple[int, int]  # the grid's rows and columns; background patches have no token
    # (layers, statistics, width) in float16: the class token, and over the places the mean,
    # maximum, minimum and deviation.
    summary: Array

    @cached_property
    def matrix(self) -> Array:
        """The tokens in float32."""
        return to_float32(self.tokens)

    @cached_property
    def layers(self) -> list[Array]:
        """The earliest first."""
        width, channels = self.tokens.shape[1], self.summary.shape[-1]
        return [by_layer(self.tokens, channels, layer) for layer in range(width // channels)]

    def spread(self, values: Array, fill: float) -> Array:
        """From a value for each token to a grid."""
        grid = np.full(self.shape, fill, np.float32)
        grid.flat[self.cells] = values
        return grid

    def window(self, left: int, top: int, width: int, height: int) -> "PatchGrid":
        """A rectangle of cells as a grid. If it has no token, the nearest one stands in."""
        places = np.stack(np.divmod(self.cells, self.shape[1]), axis=1) - (top, left)
        inside = places.clip(0, (height - 1, width - 1))
        distances = np.abs(places - inside).sum(axis=1)
        kept = np.flatnonzero(distances == 0) if distances.min() == 0 else [distances.argmin()]
        cells = inside[kept] @ (width, 1)
        return replace(self, tokens=self.tokens[kept], cells=cells, shape=(height, width))

    def covered(self, mask: Mask) -> Array:
        """For each token, how many of its patch's pixels a mask of the whole picture marks."""
        ys, xs = np.nonzero(mask)
        (rows, columns), (height, width) = self.shape, mask.shape
        marked = (2 * ys + 1) * rows // (2 * height) * columns + (2 * xs + 1) * columns // (
            2 * width
        )
        return np.bincount(marked, minlength=rows * columns)[self.cells]


@dataclass(frozen=True)
class PatchGrids:
    """The grids of some photos. Each is fetched when it is asked for, so none need be in memory."""

    index: Indices
    read: Callable[[int], PatchGrid]
    read_mask: Callable[[int], Mask | None]
    digests: Array  # of the photos' pixels, by their numbers in `read`

    @classmethod
    def of(cls, grids: Sequence[PatchGrid], masks: Sequence[Mask | None] = ()) -> Self:
        numbers = np.arange(len(grids))
        read_mask = masks.__getitem__ if masks else lambda _: None
        return cls(numbers, grids.__getitem__, read_mask, numbers.astype(np.uint64))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Indices | slice) -> Self:
        return replace(self, index=self.index[rows])

    def one(self, row: int) -> PatchGrid:
        return self.read(int(self.index[row]))

    def mask(self, row: int) -> Mask | None:
        return self.read_mask(int(self.index[row]))
