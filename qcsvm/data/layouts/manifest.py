"""A CSV file that lists photos: `path,label[,group]`."""

import os
from pathlib import Path

from qcsvm.base.errors import QcsvmError, listed
from qcsvm.data.labels import is_missing, label_key
from qcsvm.data.layouts.folders import PHOTO_SUFFIXES, PhotoRecord, matches
from qcsvm.data.sheets import find_header

_COLUMNS = ("path", "label", "group")


def lists_photos(text: str) -> bool:
    """Whether a text file is meant as a manifest rather than as a table of numbers."""
    start = text[:10_000].lower()
    return any(suffix in start for suffix in PHOTO_SUFFIXES)


def read_manifest(path: Path, text: str, include: str | None) -> list[PhotoRecord]:
    """The entries in the order of their paths, so that sorting the sheet changes nothing."""
    found = find_header(path, text, lambda cells: {"path", "label"} <= set(map(label_key, cells)))
    if found is None:
        raise QcsvmError(
            f"{path} lists photos, but has no header with the columns 'path' and 'label'. "
            "Add that row at the top."
        )
    sheet, header = found
    names = [label_key(name) for name in header[1]]
    if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
        raise sheet.error(header[0], f"the column '{repeated[0]}' appears twice. Remove one.")
    entries, unlabelled = [], []
    for number, cells in sheet.below(header):
        row = dict(zip(names, cells, strict=False))
        name = row["path"].replace("\\", "/")
        if not name:
            raise sheet.error(number, "the path is empty. Fill it in, or delete the row.")
        if not matches(name, include):
            continue
        if is_missing(row["label"]):
            unlabelled.append(f"line {number} ({name})")
        group = "" if is_missing(row.get("group", "")) else label_key(row["group"])
        entries.append(PhotoRecord(os.path.join(path.parent, name), name, row["label"], group))
    if unlabelled:
        raise QcsvmError(
            f"{path} has no label in {listed(unlabelled)}.\nLabel each row, or delete it."
        )
    if not entries:
        raise QcsvmError(f"{path} lists no photos{' that match data.include' if include else ''}.")
    return sorted(entries, key=lambda entry: entry.name)
