"""Between float16 and float32. OpenCV gives numpy's results in a tenth of the time."""

import numpy as np

from qcsvm.core.arrays import Array


def widened(matrix: Array, factor: float = 1.0) -> Array:
    """In float32, times the factor."""
    from qcsvm.core.opencv import cv2

    # OpenCV would round the factor to the matrix's own type.
    wide: Array = cv2.multiply(matrix, 1, dtype=cv2.CV_32F)
    return wide if factor == 1 else np.multiply(wide, np.float32(factor), out=wide)


def narrowed(matrix: Array, factor: float = 1.0) -> Array:
    """From float32: times the factor, in float16."""
    from qcsvm.core.opencv import cv2

    return cv2.multiply(matrix, factor, dtype=cv2.CV_16F)
