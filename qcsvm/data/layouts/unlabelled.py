"""The photos that `predict` judges: the same files as training sees, with no need of labels."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.layouts.folders import matches, photos_below
from qcsvm.data.layouts.listing import Request
from qcsvm.data.layouts.manifest import manifest_catalogue, manifest_text
from qcsvm.data.layouts.pairing import MaskSpotter
from qcsvm.data.source import DataSource
from qcsvm.data.workbooks import WORKBOOK_SUFFIXES

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)


def photos_at(
    path: str,
    include: str | None,
    skipped: Counter[str],
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[PhotoRecord]:
    """The photos of a folder, one at a time; those of a manifest; or else the file itself.

    `skipped` counts the pictures that are left out, by their reason.
    """
    place = Path(path)
    if place.is_dir():
        yield from _photos_in(place, include, skipped, on_error)
    elif place.suffix.lower() in MANIFEST_SUFFIXES and place.is_file():
        if not (text := manifest_text(place)):
            raise QcsvmError(f"{path} is no photo, and lists no photos.")
        request = Request(DataSource(path=place, include=include), (), False)
        catalogue = manifest_catalogue(place, text, request, needs_labels=False)
        skipped.update(file.reason for file in catalogue.skipped)
        yield from catalogue.photos
    else:
        yield PhotoRecord(path, place.name, "")


def _photos_in(
    folder: Path,
    include: str | None,
    skipped: Counter[str],
    on_error: Callable[[OSError], None] | None,
) -> Iterator[PhotoRecord]:
    is_mask, masks, has_photos = MaskSpotter(), 0, False
    for name, file in photos_below(folder, on_error=on_error):
        if not matches(name, include):
            skipped[f"does not match {include}"] += 1
        elif is_mask(name, file):
            masks += 1
        else:
            has_photos = True
            yield PhotoRecord(file, name, "")
    if masks and include and not has_photos:  # the glob asks for these very pictures
        found = photos_below(folder, include, on_error=lambda _: None)
        yield from (PhotoRecord(file, name, "") for name, file in found)
    elif masks:
        skipped["a mask"] += masks
