"""Which patches of a photo the network is run on, and which of them together."""

import math
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices

# The grid on which DINOv2 was trained. Attention grows with the square of the patches.
_TILE_SIDE = 37
_OVERLAP = 4
# In the background, one patch stands in for a square of this side.
BLOCK = 4


def grid_shape(width: int, height: int, size: float, patch: int) -> tuple[int, int]:
    """The rows and columns of patches that hold about size × size pixels, in the photo's shape."""
    factor = size / (width * height) ** 0.5 / patch
    return max(1, round(height * factor)), max(1, round(width * factor))


@dataclass(frozen=True, eq=False)
class Tile:
    cells: Indices  # (rows, columns) of positions in the flattened grid
    # Where tiles overlap, a patch's token comes from the one in which it lies deeper.
    is_own: Array


def tiles_of(rows: int, columns: int, share: float) -> list[Tile]:
    """Tiles of one shape. Where only a share of the patches is run, they are larger."""
    most = _TILE_SIDE**2 / share
    down = _spans(rows, max(most**0.5, most / columns))
    across = _spans(columns, max(most**0.5, most / len(down[0][0])))
    return [
        Tile(ys[:, None] * columns + xs, own_ys[:, None] & own_xs)
        for ys, own_ys in down
        for xs, own_xs in across
    ]


def _spans(length: int, longest: float) -> list[tuple[Indices, Array]]:
    count = max(1, math.ceil((length - _OVERLAP) / (int(longest) - _OVERLAP)))
    side = math.ceil((length + (count - 1) * _OVERLAP) / count)
    spans = np.linspace(0, length - side, count).round().astype(np.intp)[:, None] + np.arange(side)
    owners = np.abs(np.arange(length)[:, None] - spans.mean(axis=1)).argmin(axis=1)
    return [(span, owners[span] == number) for number, span in enumerate(spans)]


def contrasts(picture: Array, patch: int) -> Array:
    """How far each patch strays from the background, whose colour is that of the photo's rim.

    It is the largest difference in any channel of any 2 × 2 pixels' sum, so a speck counts in full.
    """
    levels = np.moveaxis(picture, 2, 0).astype(np.float32, order="C")
    rim = np.concatenate([levels[:, 0], levels[:, -1], levels[:, :, 0], levels[:, :, -1]], axis=1)
    levels -= np.sort(rim, axis=1)[:, rim.shape[1] // 2, None, None]
    levels[:, :-1] += levels[:, 1:]
    levels[:, :, :-1] += levels[:, :, 1:]
    return _block_maxima(np.abs(levels).max(axis=0), patch)


def _block_maxima(values: Array, side: int) -> Array:
    rows = values.reshape(-1, side, values.shape[1]).max(axis=1)
    return rows.reshape(len(rows), -1, side).max(axis=2)


def with_neighbours(values: Array) -> Array:
    """The largest of each 3 × 3 values."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, 1, "edge"), (3, 3))
    return windows.max(axis=(2, 3))


def cells_to_run(contrast: Array, foreground: float) -> Indices:
    """The positions in the flattened grid of the patches that the network is run on.

    They are the given share of the grid that stands out most, or borders on that; and of the
    others in each block, the one that stands out most.
    """
    columns = contrast.shape[1]
    cells = np.arange(contrast.size)
    order = np.argsort(-(contrast + with_neighbours(contrast)).ravel(), kind="stable")
    is_foreground = np.zeros(contrast.size, bool)
    is_foreground[order[: round(foreground * contrast.size)]] = True
    blocks = cells // columns // BLOCK * math.ceil(columns / BLOCK) + cells % columns // BLOCK
    ranked = np.lexsort((-np.where(is_foreground, -1, contrast.ravel()), blocks))
    firsts = ranked[np.unique(blocks[ranked], return_index=True)[1]]
    return np.union1d(cells[is_foreground], firsts)


def share_run(foreground: float) -> float:
    return foreground + (1 - foreground) / BLOCK**2
