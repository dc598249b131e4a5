"""Keeping copies of photos for review. A request or a camera's `latest.png` leaves none."""

import io
import shutil
from contextlib import suppress
from datetime import date
from pathlib import Path

from PIL import Image

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import atomic_file
from qcsvm.core.progress import log
from qcsvm.data.images import FORMATS
from qcsvm.data.labels import GOOD
from qcsvm.deploy.station.outcome import Outcome, Shot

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

    def keep(self, outcome: Outcome) -> list[str | None]:
        """Where each photo now lies. A failure costs the copy, never the verdict."""
        # By the hash, so that the sample owes nothing to the score or the time.
        draw = int((outcome.shots[0].sha256 or "0")[:8], 16) / 16**8
        is_wanted = outcome.inspection.verdict != GOOD or draw < self._share_of_good
        return [self._copy(shot) if is_wanted else None for shot in outcome.shots]

    def _copy(self, shot: Shot) -> str | None:
        if not shot.content:
            return None
        path = self._folder / date.today().isoformat() / f"{shot.sha256}.{_suffix(shot.content)}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(path.parent).free < _LEAST_FREE_BYTES:
                raise QcsvmError(f"Less than 1 GB is free in {self._folder}.")
            with atomic_file(path, durable=False) as file:
                file.write(shot.content)
        except (QcsvmError, OSError) as error:
            if not self._is_failing:
                log.warning("No photos are kept for now. %s", error)
            self._is_failing = True
            return None
        self._is_failing = False
        return str(path)
