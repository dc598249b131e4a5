"""Nearest-neighbour search in 8-bit integers, and the greedy choice of a well-spread subset."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.onnx_runtime import int8_product

# Coordinates are rounded to integers up to this size, at which int8 products are exact on every
# processor. Stored models depend on it, so it must never change.
_MOST_LEVEL = 63

# These two numbers of points are chosen for speed.
_SHORTLIST = 384
_POINTS_PER_BATCH = 4096


@dataclass(frozen=True)
class RoundedPoints:
    """Points whose coordinates are rounded to 8-bit integers, for a fast search among them.

    Rounding moves each point a little, but distances are then exact on every processor.
    """

    centre: Array
    step: float  # the distance that one integer level stands for
    columns: Array  # (dimensions, points) in int8
    half_squares: Array  # half of each rounded point's squared length

    @classmethod
    def of(cls, points: Array) -> Self:
        """Centre and round points that are given as (points, dimensions)."""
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
        """Round other points with the same centre and step, clipped at twice the usual range."""
        levels = np.rint((points - self.centre) / np.float32(self.step))
        return levels.clip(-2 * _MOST_LEVEL, 2 * _MOST_LEVEL).astype(np.int8)

    def nearness(self, levels: Array, left_out: Indices | slice = slice(0)) -> Array:
        """Rate how near each rounded query is to each point, as a (queries, points) matrix.

        The value for a query x and a point p is ⟨x, p⟩ − ‖p‖² / 2, which is highest for the nearest
        point. The points in `left_out` get −∞.
        """
        bias = -self.half_squares
        bias[left_out] = -np.inf
        return int8_product(levels, self.columns, bias)


def farthest_points(points: RoundedPoints, count: int) -> Indices:
    """Choose `count` well-spread points by Gonzalez's greedy rule, and return their positions.

    The next point is always the one farthest from all that are chosen so far. Those distances only
    ever fall, so the choice goes on within a shortlist for as long as its farthest point is beyond
    all points outside it. The others are then updated in one matrix product.
    """
    if len(points) <= count:
        return np.arange(len(points))
    levels, half_squares = np.ascontiguousarray(points.columns.T), points.half_squares
    blocks = [(part, points.take(part)) for part in slices(len(points), _POINTS_PER_BATCH)]
    # `nearest` is minus half the squared distance from each point to the nearest chosen one.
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
        listed = nearest[shortlist]
        while len(chosen) < count and listed[best := listed.argmin()] <= bound:
            chosen.append(shortlist[best])
            np.maximum(listed, among[best], out=listed)
            listed[best] = np.inf
    return np.array(chosen)
