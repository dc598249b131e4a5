"""Using a large array's memory again. New pages from the system cost as much as filling them."""

import math
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from qcsvm.core.arrays import Array

# Folds differ by a few rows, and each should fit into another's memory.
_SLACK = 1.02


def _suits(memory: Array, size: int) -> bool:
    return size <= len(memory) <= size * _SLACK**2


class Recycler:
    def __init__(self) -> None:
        self._spare: list[Array] = []
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, owner: object) -> Array:
        """An array that goes back when its owner goes. No view of it may outlive the owner."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with self._lock:
            fitting = (k for k, each in enumerate(self._spare) if _suits(each, size))
            place = next(fitting, None)
            if place is None:
                # Memory of a size that is no longer asked for must not pile up.
                self._spare.clear()
                memory = np.empty(int(size * _SLACK), np.uint8)
            else:
                memory = self._spare.pop(place)
        weakref.finalize(owner, self._spare.append, memory)
        return memory[:size].view(dtype).reshape(shape)
