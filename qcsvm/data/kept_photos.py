"""The layout of a station's folder of kept photos, and the marks that save a photo from deletion.

A photo lies at FOLDER/DATE/HASH.SUFFIX, and its mark is an empty file at FOLDER/KIND/HASH.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from qcsvm.core.progress import log

# These are the kinds of mark: for a photo that a correction names, and for one on a review page.
CORRECTED, IN_REVIEW = ".corrected", ".in-review"
DAY_NAME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
PHOTO_NAME = re.compile(r"([0-9a-f]{64})\.[a-z0-9]+")


def mark_kept_photos(paths: Iterable[str], kind: str) -> None:
    """Mark those of the photos that a station has kept, so that its limits do not delete them."""
    failures = {}
    for path in map(Path, paths):
        if (name := PHOTO_NAME.fullmatch(path.name)) and DAY_NAME.fullmatch(path.parent.name):
            folder = path.parent.parent
            try:
                (folder / kind).mkdir(exist_ok=True)
                (folder / kind / name[1]).touch()
            except OSError as error:
                failures[folder] = error.strerror
    for folder, cause in failures.items():
        log.warning(
            "Cannot mark the photos in %s as needed: %s. If the station limits its kept photos, "
            "put a copy of the corrections into that folder.",
            folder,
            cause,
        )
