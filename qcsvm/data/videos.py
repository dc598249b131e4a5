"""Reading the frames of a video file, through the FFmpeg library in OpenCV."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from qcsvm.core.arrays import Array
from qcsvm.core.progress import log
from qcsvm.core.size_limits import MAX_PIXELS
from qcsvm.data.formats import TOO_LARGE, PhotoError

if TYPE_CHECKING:
    from cv2 import VideoCapture

_FFMPEG_QUIET = "-8"
_UNDECODED = -1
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
        last_position = 0.0
        while (pixels := video.read()[1]) is not None:
            count += 1
            last_position = video.get(cv2.CAP_PROP_POS_MSEC) / 1000 * video.get(cv2.CAP_PROP_FPS)
            yield cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    finally:
        video.release()
    if not count:
        raise PhotoError("is damaged, or in a format that cannot be read")
    if count >= stated:
        return
    # A whole video may show fewer frames than it states: a recorder may have dropped some, or an
    # editor may have hidden those before a cut.
    ends_early = path.lower().endswith(_COUNTING_SUFFIXES) and round(last_position) + 1 < stated
    if ends_early and _stored_frames(path) < stated:
        raise PhotoError(f"is truncated or damaged: {count:,} of its {stated:,} frames were read")
    log.warning("%s gave %d frames, but by its length it would have %d.", path, count, stated)


def _stored_frames(path: str) -> int:
    """Count the frames that a video file holds, without decoding them."""
    from qcsvm.core.opencv import cv2

    video = open_video(os.path.abspath(path), cv2.CAP_FFMPEG, {cv2.CAP_PROP_FORMAT: _UNDECODED})
    try:
        return sum(iter(video.grab, False))
    finally:
        video.release()
