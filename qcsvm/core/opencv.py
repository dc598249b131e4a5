"""OpenCV on one thread. Import this module inside a function: it takes a tenth of a second."""

import cv2

# Photos are spread over threads already, and results must not depend on their number.
cv2.setNumThreads(1)

__all__ = ["cv2"]
