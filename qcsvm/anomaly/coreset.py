"""A fast search for the nearest of many points, in whole numbers of eight bits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.onnx_runtime import int8_product

# Products are then exact, so every processor finds the same point.
_MOST_LEVEL = 63

_SHORTLIST = 384
_POINTS_IN_CACHE = 4096


@dataclass(frozen=True)
class RoundedPoints:
    """Points on an even grid. Rounding moves each a little, and distances are then exact."""

    centre: Array
    step: float
    columns: Array  # (dimensions, points) in int8
    half_squares: Array  # of each point's length

    @classmethod
    def of(cls, points: Array) -> Self:
        centre = points.mean(axis=0)
        levels = points - centre
        step = max(float(levels.max()), -float(levels.min()), 1e-9) / _MOST_LEVEL
        np.rint(np.divide(levels, step, out=levels), out=levels)
        half_squares = np.einsum("ij,ij->i", levels, levels).astype(np.float32) / 2
        return cls(centre, step, levels.astype(np.int8).T.copy(), half_squares)

    def __len__(self) -> int:
        return len(self.half_squares)

    def take(self, chosen: Indices | slice) -> Self:
        columns = np.ascontiguousarray(self.columns[:, chosen])
        return type(self)(self.centre, self.step, columns, self.half_squares[chosen])

    def levels_of(self, points: Array) -> Array:
        """Other points on the same grid, which reaches twice as far for them."""
        levels = np.rint((points - self.centre) / np.float32(self.step))
        return levels.clip(-2 * _MOST_LEVEL, 2 * _MOST_LEVEL).astype(np.int8)

    def nearness(self, levels: Array, left_out: Indices | slice = slice(0)) -> Array:
        """⟨x, p⟩ − ‖p‖² / 2 for each x (row) and point p, which is highest for the nearest."""
        bias = -self.half_squares
        bias[left_out] = -np.inf
        return int8_product(levels, self.columns, bias)


def farthest_points(points: RoundedPoints, count: int) -> Indices:
    """Gonzalez's greedy choice: next comes the point that is farthest from all so far.

    Distances to the chosen only ever fall. So while the farthest of a shortlist is beyond all that
    are not on it, the rest need not be looked at, and they catch up in one matrix product.
    """
    if len(points) <= count:
        return np.arange(len(points))
    levels, half_squares = np.ascontiguousarray(points.columns.T), points.half_squares
    blocks = [(part, points.take(part)) for part in slices(len(points), _POINTS_IN_CACHE)]
    # Minus half the squared distance from each point to the nearest chosen one.
    nearest, chosen, start = np.full(len(points), -np.inf, np.float32), [0], 0
    while len(chosen) < count:
        new = np.array(chosen[start:])
        new_levels, new_squares = levels[new], half_squares[new, None]
        for part, block in blocks:
            nearness = block.nearness(new_levels)
            nearness -= new_squares
            np.maximum(nearest[part], nearness.max(axis=0), out=nearest[part])
        nearest[new], start = np.inf, len(chosen)
        size = min(_SHORTLIST, len(points) - 1)
        ranked = np.argpartition(nearest, size)
        shortlist, bound = ranked[:size], nearest[ranked[size]]
        among = points.take(shortlist).nearness(levels[shortlist]) - half_squares[shortlist, None]
        own = nearest[shortlist]
        while len(chosen) < count and own[best := own.argmin()] <= bound:
            chosen.append(shortlist[best])
            np.maximum(own, among[best], out=own)
            own[best] = np.inf
    return np.array(chosen)
