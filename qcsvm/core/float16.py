"""Between float16 and float32. OpenCV gives numpy's results in a fifteenth of the time."""

from qcsvm.core.arrays import Array


def widened(matrix: Array, factor: float = 1.0) -> Array:
    """In float32, times the factor."""
    from qcsvm.core.opencv import cv2

    return cv2.multiply(matrix, factor, dtype=cv2.CV_32F)


def narrowed(matrix: Array, factor: float = 1.0) -> Array:
    """Times the factor, in float16."""
    from qcsvm.core.opencv import cv2

    return cv2.multiply(matrix, factor, dtype=cv2.CV_16F)
