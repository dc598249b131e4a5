"""A fast search for the nearest of many points, in whole numbers of eight bits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.onnx_runtime import int8_product

# Products are then exact, so every processor finds the same point.
_MOST_LEVEL = 63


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
