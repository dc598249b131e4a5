"""Dividing a photo into a grid of patches, and the grid into tiles that the network is run on."""

import math
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices

# Stored models depend on these two constants, so they must never change.
# A tile has at most the side, in patches, that DINOv2 was trained on. The cost of attention grows
# with the square of the number of patches.
_TILE_SIDE = 37
# Neighbouring tiles share at least this many rows or columns of patches.
_OVERLAP = 4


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
