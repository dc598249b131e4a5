"""A few tokens that leave no other token far from one of them."""

import numpy as np

from qcsvm.core.arrays import Indices, slices
from qcsvm.core.rounded_points import RoundedPoints

_SHORTLIST = 384
_POINTS_IN_CACHE = 4096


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
