"""A few tokens that leave no other token far from one of them."""

import numpy as np

from qcsvm.core.arrays import Array, Indices, slices

_SHORTLIST = 384
_ROWS_IN_CACHE = 4096


def farthest_points(points: Array, count: int) -> Indices:
    """Gonzalez's greedy choice among vectors of length 1: next comes the farthest from all so far.

    Distances to the chosen only ever fall. So while the farthest of a shortlist is beyond all that
    are not on it, the rest need not be looked at, and they catch up in one matrix product.
    """
    if len(points) <= count:
        return np.arange(len(points))
    chosen, nearest = [0], points @ points[0]
    nearest[0] = np.inf
    while len(chosen) < count:
        size = min(_SHORTLIST, len(points) - 1)
        ranked = np.argpartition(nearest, size)
        shortlist, bound = ranked[:size], nearest[ranked[size]]
        cosines, own = points[shortlist] @ points[shortlist].T, nearest[shortlist]
        start = len(chosen)
        while len(chosen) < count and own[best := own.argmin()] <= bound:
            chosen.append(shortlist[best])
            np.maximum(own, cosines[best], out=own)
            own[best] = np.inf
        new = points[chosen[start:]]
        for part in slices(len(points), _ROWS_IN_CACHE):
            np.maximum(nearest[part], (new @ points[part].T).max(axis=0), out=nearest[part])
        nearest[chosen[start:]] = np.inf
    return np.array(chosen)
