"""Choosing the patches of a photo that the network is run on, and splitting them into tiles."""

import math
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices

# Stored models depend on these three constants, so they must never change.
# A tile has at most the side, in patches, that DINOv2 was trained on. The cost of attention grows
# with the square of the number of patches.
_TILE_SIDE = 37
# Neighbouring tiles share at least this many rows or columns of patches.
_OVERLAP = 4
# In the background, one patch is sampled from each square with this side, in patches.
BLOCK = 4


def grid_shape(width: int, height: int, size: float, patch: int) -> tuple[int, int]:
    """Return the rows and columns of patches of a photo scaled to about size × size pixels."""
    factor = size / (width * height) ** 0.5 / patch
    return max(1, round(height * factor)), max(1, round(width * factor))


@dataclass(frozen=True, eq=False)
class Tile:
    """A rectangle of a photo's patches that the network is run on in one pass."""

    cells: Indices  # (rows, columns) of positions in the flattened grid
    # This masks the cells whose tokens this tile gives. Where tiles overlap, a cell's token comes
    # from the tile whose centre is nearer.
    is_own: Array


def tiles_of(rows: int, columns: int, share: float) -> list[Tile]:
    """Cover a grid of patches with overlapping tiles of one shape.

    `share` is the share of the patches that the network is run on. A smaller share allows larger
    tiles.
    """
    most = _TILE_SIDE**2 / share
    down = _spans(rows, max(most**0.5, most / columns))
    across = _spans(columns, max(most**0.5, most / len(down[0][0])))
    return [
        Tile(ys[:, None] * columns + xs, own_ys[:, None] & own_xs)
        for ys, own_ys in down
        for xs, own_xs in across
    ]


def _spans(length: int, longest: float) -> list[tuple[Indices, Array]]:
    """Cover one axis of the grid with equal, overlapping ranges of at most `longest` cells.

    For each range, return its cells and a mask of those that are nearer to its centre than to any
    other range's.
    """
    count = max(1, math.ceil((length - _OVERLAP) / (int(longest) - _OVERLAP)))
    side = math.ceil((length + (count - 1) * _OVERLAP) / count)
    spans = np.linspace(0, length - side, count).round().astype(np.intp)[:, None] + np.arange(side)
    owners = np.abs(np.arange(length)[:, None] - spans.mean(axis=1)).argmin(axis=1)
    return [(span, owners[span] == number) for number, span in enumerate(spans)]


def contrasts(picture: Array, patch: int) -> Array:
    """Return how much each patch differs from the background, as (rows, columns).

    The background's colour is the median of the picture's border. A patch's value is the largest
    difference from it in any channel, summed over 2 × 2 pixels, so that a speck counts in full.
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
    """Replace each value of a 2-D array by the maximum of its 3 × 3 neighbourhood."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, 1, "edge"), (3, 3))
    return windows.max(axis=(2, 3))


def cells_to_run(contrast: Array, foreground: float) -> Indices:
    """Choose the patches that the network is run on, as positions in the flattened grid.

    The share `foreground` of the patches is chosen by their own and their neighbours' contrast with
    the background. Each square of `BLOCK` × `BLOCK` patches then adds its remaining patch of the
    highest contrast.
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
    """Return the share of all patches that is run: the foreground, and the sampled background."""
    return foreground + (1 - foreground) / BLOCK**2
