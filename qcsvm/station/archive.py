"""Saves copies of inspected photos, so that a person can review them later.

Without a copy, a photo is lost if it came in an HTTP request, or if the camera overwrites its file.
"""

import io
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from PIL import Image

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import atomic_file
from qcsvm.core.progress import log
from qcsvm.core.verdicts import Verdict
from qcsvm.data.images import FORMATS
from qcsvm.results.log_lines import LogLine
from qcsvm.station.jobs import JudgedFrame

# No copies are saved when less disk space is free, because the verdict log may share the disk.
_LEAST_FREE_BYTES = 1_000_000_000


def _suffix(content: bytes) -> str:
    """Return the file extension for an encoded image, or "unreadable" if it cannot be opened."""
    # Pillow reports damage through many exception types.
    with suppress(Exception), Image.open(io.BytesIO(content), formats=FORMATS) as image:
        return {"JPEG": "jpg", "MPO": "jpg"}.get(str(image.format), str(image.format).lower())
    return "unreadable"


class PhotoArchive:
    """Saves the photos of every part that is not judged good, and of a sample of the good ones."""

    def __init__(self, folder: Path, share_of_good: float) -> None:
        self.folder, self._share_of_good = folder.resolve(), share_of_good
        self.folder.mkdir(parents=True, exist_ok=True)
        self._is_failing = False
        self.bytes_written = 0

    def keep(self, entry: LogLine, frames: Sequence[JudgedFrame]) -> LogLine:
        """Save a part's photos if they are to be kept, and return its log entry with their paths.

        If a copy cannot be written, its path is None and the verdict is given all the same.
        """
        # The sample is drawn by the photo's hash, so that it is independent of score and time.
        draw = int((frames[0].sha256 or "0")[:8], 16) / 16**8
        if entry["verdict"] == Verdict.GOOD and draw >= self._share_of_good:
            return entry
        copies = {frame.sha256: self._copy(frame) for frame in frames}

        def with_path(fields: LogLine) -> LogLine:
            return fields | {"kept": copies[fields["image_sha256"]]}

        entry = with_path(entry)
        if "photos" in entry:
            entry["photos"] = [with_path(photo) for photo in entry["photos"]]
        return entry

    def _copy(self, frame: JudgedFrame) -> str | None:
        """Write a photo into today's folder and return its path, or None if nothing was written."""
        if not frame.content:
            return None
        path = self.folder / date.today().isoformat() / f"{frame.sha256}.{_suffix(frame.content)}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(path.parent).free < _LEAST_FREE_BYTES:
                raise QcsvmError(f"Less than 1 GB is free in {self.folder}.")
            with atomic_file(path, durable=False) as file:
                file.write(frame.content)
        except (QcsvmError, OSError) as error:
            if not self._is_failing:
                log.warning("No photos are kept for now. %s", error)
            self._is_failing = True
            return None
        self._is_failing = False
        self.bytes_written += len(frame.content)
        return str(path)
