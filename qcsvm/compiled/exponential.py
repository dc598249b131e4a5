"""The Gaussian kernel's exponential in SIMD. Without AVX-512, numpy's takes one value at a time."""

import math

import numpy as np

from qcsvm.base.arrays import Array, Matrix
from qcsvm.compiled.jit import compiled

# Taylor's series of 2ʳ, highest power first. For |r| ≤ ½ it is exact to float64's rounding.
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1))


@compiled
def decay(distances: Array, rate: float, floor: float, out: Matrix) -> None:
    """out[:] = exp(−rate·distances), or 0 where the exponent is below `floor`."""
    factor, least = -rate / math.log(2), floor / math.log(2)
    for i in range(len(out)):
        source, target = distances[i], out[i]
        for j in range(len(target)):
            exponent = factor * source[j]
            whole = np.rint(max(exponent, least))
            rest, series = exponent - whole, 0.0
            for term in _SERIES:
                series = series * rest + term
            # 2 to a whole power, written straight into a float's exponent bits.
            power = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
            target[j] = 0.0 if exponent < least else series * power
