"""Keeping copies of photos for review. A request or a camera's `latest.png` leaves none."""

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

# The log may share the disk, and must not be crowded out.
_LEAST_FREE_BYTES = 1_000_000_000


def _suffix(content: bytes) -> str:
    # Pillow reports damage through many exception types.
    with suppress(Exception), Image.open(io.BytesIO(content), formats=FORMATS) as image:
        return {"JPEG": "jpg", "MPO": "jpg"}.get(str(image.format), str(image.format).lower())
    return "unreadable"


class PhotoArchive:
    """Keeps the photos of each part that is not good, and of a share of the others."""

    def __init__(self, folder: Path, share_of_good: float) -> None:
        self._folder, self._share_of_good = folder.resolve(), share_of_good
        self._folder.mkdir(parents=True, exist_ok=True)
        self._is_failing = False

    def keep(self, entry: LogLine, frames: Sequence[JudgedFrame]) -> LogLine:
        """The entry, with where each photo now lies. A failure costs the copy, not the verdict."""
        # By the hash, so that the sample owes nothing to the score or the time.
        draw = int((frames[0].sha256 or "0")[:8], 16) / 16**8
        if entry["verdict"] == Verdict.GOOD and draw >= self._share_of_good:
            return entry
        copies = {frame.sha256: self._copy(frame) for frame in frames}
        photos = [x | {"kept": copies[x["image_sha256"]]} for x in entry.get("photos", ())]
        own = {"kept": copies[entry["image_sha256"]]}
        return entry | own | ({"photos": photos} if photos else {})

    def _copy(self, frame: JudgedFrame) -> str | None:
        if not frame.content:
            return None
        path = self._folder / date.today().isoformat() / f"{frame.sha256}.{_suffix(frame.content)}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(path.parent).free < _LEAST_FREE_BYTES:
                raise QcsvmError(f"Less than 1 GB is free in {self._folder}.")
            with atomic_file(path, durable=False) as file:
                file.write(frame.content)
        except (QcsvmError, OSError) as error:
            if not self._is_failing:
                log.warning("No photos are kept for now. %s", error)
            self._is_failing = True
            return None
        self._is_failing = False
        return str(path)
