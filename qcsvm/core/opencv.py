"""OpenCV, checked to be new enough. The import takes a tenth of a second, so many do it late."""

import cv2

from qcsvm.core.errors import QcsvmError

# Several packages install a module named cv2, and the one that was installed last wins.
if int(cv2.__version__.partition(".")[0]) < 5:
    raise QcsvmError(
        f"qcsvm needs OpenCV 5, but the module cv2 is version {cv2.__version__}. Another package, "
        "such as opencv-python, has put its own copy there.\nUninstall every opencv package, and "
        "then run: pip install 'opencv-python-headless>=5'"
    )

__all__ = ["cv2"]
