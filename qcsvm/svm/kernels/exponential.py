"""Fast exponentials for the Gaussian kernel, since numpy's is slow without AVX-512."""

import math

import numpy as np

from qcsvm.core.arrays import Array, Indices, Matrix
from qcsvm.core.jit import compiled

# Taylor's series of 2ʳ, highest power first. For |r| ≤ ½ it is exact to float64's rounding.
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1))


@compiled
def decay(distances: Array, rows: Indices, rate: float, floor: float, out: Matrix) -> None:
    """Write exp(−rate·distances[rows]) into `out`, with 0 where the exponent is below `floor`."""
    factor, least = -rate / math.log(2), floor / math.log(2)
    for i in range(len(out)):
        source, target = distances[rows[i]], out[i]
        for j in range(len(target)):
            exponent = factor * source[j]
            whole = np.rint(max(exponent, least))
            rest, series = exponent - whole, 0.0
            for term in _SERIES:
                series = series * rest + term
            # A whole power of 2 is made by writing straight into a float's exponent bits.
            power = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
            target[j] = 0.0 if exponent < least else series * power


@compiled
def decay_of_integers(
    distances: Array, rows: Indices, rate: float, floor: float, out: Matrix
) -> None:
    """Write exp(−rate·distances[rows]) into `out` for int32 distances, by table look-ups.

    A distance has three digits in base 2,048, and its exponential is the product of one factor for
    each. Values below exp(floor) become 0.
    """
    tables = np.empty((3, 2048))
    for place in range(3):
        for digit in range(2048):
            exponent = -rate * (digit << (11 * place))
            tables[place, digit] = 0.0 if exponent < floor else math.exp(exponent)
    low, middle, high, least = tables[0], tables[1], tables[2], math.exp(floor)
    for i in range(len(out)):
        source, target = distances[rows[i]], out[i]
        for j in range(len(target)):
            distance = np.int64(np.uint32(source[j]))
            value = high[distance >> 22] * middle[(distance >> 11) & 2047] * low[distance & 2047]
            target[j] = value * (value >= least)
