"""Reading the frames of a video file, through the FFmpeg library in OpenCV."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from qcsvm.core.arrays import Array
from qcsvm.core.size_limits import MAX_PIXELS
from qcsvm.data.formats import TOO_LARGE, PhotoError

if TYPE_CHECKING:
    from cv2 import VideoCapture

_FFMPEG_QUIET = "-8"
# These containers state their number of frames. For the others, FFmpeg only estimates it.
_COUNTING_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi")


def open_video(
    source: str | int, driver: int, properties: Mapping[int, int] | None = None
) -> "VideoCapture":
    """Open a file, stream or camera with one of OpenCV's drivers, and silence their messages.

    Those messages would quote a stream's address with its password.
    """
    from qcsvm.core.opencv import cv2

    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = _FFMPEG_QUIET
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2.VideoCapture(source, driver, list(chain.from_iterable((properties or {}).items())))


def frames_of(path: str) -> Iterator[Array]:
    """Yield each frame of a video file in order, as RGB pixels of the shape (height, width, 3).

    A video that cannot be read to its end raises PhotoError, after the frames that could be read.
    """
    from qcsvm.core.opencv import cv2

    try:
        open(path, "rb").close()
    except OSError as error:
        raise PhotoError(f"cannot be read: {error.strerror}") from None
    # FFmpeg would take a relative name with a colon, such as 12:30.mp4, for an address.
    video = open_video(os.path.abspath(path), cv2.CAP_FFMPEG)
    try:
        if video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            raise PhotoError(TOO_LARGE)
        stated, count = round(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0
        while (pixels := video.read()[1]) is not None:
            count += 1
            yield cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    finally:
        video.release()
    if not count:
        raise PhotoError("is damaged, or in a format that cannot be read")
    if count < stated and path.lower().endswith(_COUNTING_SUFFIXES):
        raise PhotoError(f"is truncated or damaged: {count:,} of its {stated:,} frames were read")
