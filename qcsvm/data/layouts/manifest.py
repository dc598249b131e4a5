"""A sheet that lists photos: `path,label`, and any of `part`, `view`, `group`, `split`, `mask`."""

import os
from pathlib import Path

from qcsvm.base.errors import QcsvmError, listed
from qcsvm.base.files import read_text
from qcsvm.data.catalogue import Catalogue, PhotoRecord, SkippedFile
from qcsvm.data.labels import is_missing, label_key
from qcsvm.data.layouts.columns import Rows, manifest_rows
from qcsvm.data.layouts.folders import PHOTO_SUFFIXES, matches
from qcsvm.data.layouts.listing import Request, not_included
from qcsvm.data.layouts.words import means_unlabelled, split_named, with_sides
from qcsvm.data.masks import MaskFiles
from qcsvm.data.source import DataSource


def lists_photos(text: str) -> bool:
    """Whether a text file is meant as a manifest rather than as a table of numbers."""
    start = text[:10_000].lower()
    return any(suffix in start for suffix in PHOTO_SUFFIXES)


def read_manifest(path: Path, text: str, include: str | None) -> list[PhotoRecord]:
    request = Request(DataSource(path=path, include=include), (), False)
    return list(manifest_catalogue(path, text, request).photos)


def manifest_photos(path: Path) -> list[PhotoRecord]:
    return read_manifest(path, read_text(path), None)


def manifest_catalogue(
    path: Path, text: str, request: Request, needs_labels: bool = True
) -> Catalogue:
    """The photos in the order of their paths, so that sorting the sheet changes nothing."""
    table = manifest_rows(path, text, request, needs_labels)
    include = request.source.include
    folder = _folder_of_photos(path, [row["path"] for _, row in table.rows[:20]])
    splits, notes = _splits(table)
    photos, kept_splits, skipped, unlabelled = [], [], [], []
    for (number, row), split in zip(table.rows, splits, strict=True):
        name, label = row["path"].replace("\\", "/"), row.get("label", "")
        if not name:
            raise table.sheet.error(number, "the path is empty. Fill it in, or delete the row.")
        if not matches(name, include):
            skipped.append(SkippedFile(name, not_included(include)))
        elif needs_labels and is_missing(label):
            unlabelled.append(f"line {number} ({name})")
        elif needs_labels and _is_no_label(label, request):
            skipped.append(SkippedFile(name, f"labelled {label!r}, which is no label"))
        else:
            photos.append(_record(folder, name, row))
            kept_splits.append(split)
    if unlabelled:
        raise QcsvmError(
            f"{path} has no label in {listed(unlabelled)}.\nLabel each row, or delete it."
        )
    if not photos:
        raise QcsvmError(f"{path} lists no photos{' that match data.include' if include else ''}.")
    in_order = sorted(with_sides(photos, kept_splits), key=lambda photo: photo.name)
    return Catalogue(tuple(in_order), tuple(skipped), (*table.notes, *notes))


def _is_no_label(label: str, request: Request) -> bool:
    is_inspection = request.source.task in (None, "inspection")
    return is_inspection and means_unlabelled(label) and not request.is_good(label)


def _record(folder: Path, name: str, row: dict[str, str]) -> PhotoRecord:
    def cell(column: str) -> str:
        return "" if is_missing(row.get(column, "")) else row[column]

    mask = cell("mask").replace("\\", "/")
    return PhotoRecord(
        os.path.join(folder, name),
        name,
        row.get("label", ""),
        group=label_key(cell("group")),
        part=cell("part"),
        view=cell("view"),
        mask=MaskFiles((os.path.join(folder, mask),)) if mask else None,
    )


def _folder_of_photos(manifest: Path, names: list[str]) -> Path:
    """The manifest's own folder; or the one above, where a set keeps its lists apart."""
    names = [name.replace("\\", "/") for name in names if name]
    above = Path(os.path.normpath(manifest.parent / ".."))
    for folder in (manifest.parent, above):
        if any(os.path.exists(folder / name) for name in names):
            return folder
    return manifest.parent


def _splits(table: Rows) -> tuple[list[str], list[str]]:
    cells = [(number, row.get("split", "")) for number, row in table.rows]
    splits = [split_named(cell) for _, cell in cells]
    odd = [(number, cell) for number, cell in cells if not (is_missing(cell) or split_named(cell))]
    if odd and any(splits):
        raise table.sheet.error(
            odd[0][0], f"the split is {odd[0][1]!r}. Write train or test, or leave it empty."
        )
    notes = ["The column `split` holds neither train nor test, and is ignored."] * bool(odd)
    if "val" in splits:
        use = "trained on" if "test" in splits else "the holdout"
        notes.append(f"The photos whose split is for validation are {use}.")
    return splits, notes
