"""Using a large array's memory again. New pages from the system cost as much as filling them."""

import math
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from qcsvm.base.arrays import Array

# Folds differ by a few rows, and each should fit into another's memory.
_SLACK = 1.02


class Recycler:
    def __init__(self) -> None:
        self._spare: list[Array] = []
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, owner: object) -> Array:
        """An array that goes back when its owner goes. No view of it may outlive the owner."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with self._lock:
            memory = self._spare.pop() if self._spare else None
        if memory is None or not size <= len(memory) <= size * _SLACK**2:
            memory = np.empty(int(size * _SLACK), np.uint8)
        weakref.finalize(owner, self._spare.append, memory)
        return memory[:size].view(dtype).reshape(shape)
