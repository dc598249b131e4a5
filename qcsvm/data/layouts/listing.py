"""What a folder holds, sorted into photos, masks and documents. Every layout starts from this."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import read_text
from qcsvm.core.labels import GOOD, label_key
from qcsvm.core.progress import Progress
from qcsvm.core.size_limits import SMALL_TEXT
from qcsvm.data.catalogue import Catalogue, PhotoRecord, SkippedFile
from qcsvm.data.layouts.folders import files_below, is_picture, matches
from qcsvm.data.layouts.pairing import MaskSpotter, paired
from qcsvm.data.layouts.words import (
    class_folders,
    means_good,
    means_unlabelled,
    split_above,
    with_sides,
)
from qcsvm.data.masks import Colour, MaskFiles
from qcsvm.data.sheets import WORKBOOK_SUFFIXES
from qcsvm.data.source import DataSource

_CLUTTER = ("thumbs.db", "desktop.ini")

_FILES = ("labelmap.txt", "label_colors.txt")
_BACKGROUND = ("background", "_background_", "void", "unlabeled", "unlabelled")
_BLACK = 0, 0, 0


_DOCUMENTS = (
    *(".csv", ".tsv", *WORKBOOK_SUFFIXES, ".json", ".xml", ".yaml", ".yml"),
    *(".txt", ".names", ".labels", ".md"),
)


@dataclass(frozen=True)
class Request:
    source: DataSource
    good: tuple[str, ...]  # none where the task has no good label, or it is yet to be found
    needs_good: bool
    may_assume: bool = False  # in `init`, which writes down what it assumed

    @property
    def good_label(self) -> str:
        """For a layout that tells good parts without naming them."""
        return self.good[0] if self.good else GOOD

    @cached_property
    def _good_keys(self) -> set[str]:
        return set(map(label_key, self.good))

    def is_good(self, label: str) -> bool:
        return label_key(label) in self._good_keys


@dataclass(frozen=True)
class Listing:
    """Files by their name, which is relative to the folder. The values are paths to open."""

    folder: Path
    photos: dict[str, str]
    masks: dict[str, MaskFiles]  # by the photo's name
    documents: dict[str, str]
    skipped: tuple[SkippedFile, ...]
    all_photos: tuple[str, ...]  # also those that are left out

    @cached_property
    def folder_names(self) -> set[str]:
        return {folder for name in self.photos for folder in class_folders(name)}

    def record(self, name: str, label: str) -> PhotoRecord:
        return PhotoRecord(self.photos[name], name, label, mask=self.masks.get(name))

    def catalogue(
        self,
        photos: Sequence[PhotoRecord],
        skipped: Iterable[SkippedFile] = (),
        notes: Iterable[str] = (),
        splits: dict[str, str] | None = None,
    ) -> Catalogue:
        """Where `splits` does not name a photo's, folders such as `train` and `test` do."""
        named = [(splits or {}).get(photo.name) or split_above(photo.name) for photo in photos]
        return Catalogue(with_sides(photos, named), (*self.skipped, *skipped), tuple(notes))

    def documents_like(self, *suffixes: str) -> dict[str, str]:
        named = self.documents.items()
        return {name: path for name, path in named if name.lower().endswith(suffixes)}

    def each_document(self, suffix: str) -> Iterator[tuple[str, str]]:
        """The name and the path of each, with progress."""
        documents = self.documents_like(suffix)
        with Progress(f"Reading {suffix} files", len(documents), "file") as progress:
            yield from progress.over(documents.items())

    def has_good_folder(self, request: Request) -> bool:
        return any(map(request.is_good, self.folder_names))

    def without_unseen(self, annotated: Iterable[str]) -> "Listing":
        """Where no mark means good, a photo that nobody has looked at must not."""
        listing, tested = self, [name for name in self.photos if split_above(name) == "test"]
        if set(tested).isdisjoint(annotated):
            listing = self.without(tested, "in a test folder that has no annotations")
        for folder in sorted(filter(means_unlabelled, self.folder_names)):
            inside = (name for name in listing.photos if folder in class_folders(name))
            listing = listing.without(inside, f"in {folder}/, which is no label")
        return listing

    def without(self, names: Iterable[str], reason: str) -> "Listing":
        gone = dict.fromkeys(name for name in names if name in self.photos)
        return replace(
            self,
            photos={name: path for name, path in self.photos.items() if name not in gone},
            skipped=(*self.skipped, *(SkippedFile(name, reason) for name in gone)),
        )


def not_included(include: str | None) -> str:
    return f"does not match data.include ({include})"


def list_folder(folder: Path, include: str | None) -> Listing:
    photos: dict[str, str] = {}
    masks: dict[str, str] = {}
    documents, others = {}, []
    is_mask = MaskSpotter()
    for name, path in files_below(folder):
        if is_picture(name):
            (masks if is_mask(name, path) else photos)[name] = path
        elif name.lower().endswith(_DOCUMENTS):
            documents[name] = path
        elif not name.lower().endswith(_CLUTTER):
            others.append(SkippedFile(name, "not a photo"))
    if include and not any(matches(name, include) for name in photos):
        photos, masks = photos | masks, {}  # the glob asks for these very pictures
    by_photo, unpaired = paired(photos, masks)
    by_photo = with_backgrounds(by_photo, documents)
    listing = Listing(folder, photos, by_photo, documents, (*others, *unpaired), tuple(photos))
    listing = listing.without(
        (name for name in photos if not matches(name, include)), not_included(include)
    )
    if not listing.photos:
        advice = f" that match data.include ({include})" if include else ""
        only_masks = ", only masks. If they are photos, name them with --include" if masks else ""
        raise QcsvmError(f"{folder} holds no photos{advice}{only_masks}.")
    return listing


_NAME_FIRST = re.compile(r"(?P<name>[^#:]+):\s*(?P<colour>\d+\s*,\s*\d+\s*,\s*\d+)")
_COLOUR_FIRST = re.compile(r"\s*(?P<colour>\d+\s+\d+\s+\d+)\s+(?P<name>.+)")


def with_backgrounds(
    masks: dict[str, MaskFiles], documents: dict[str, str]
) -> dict[str, MaskFiles]:
    """Each photo's masks, with the colours that the nearest label map above it calls no defect."""
    maps = {name: path for name, path in documents.items() if Path(name).name.lower() in _FILES}
    for name in sorted(maps, key=len):
        if not (background := _background(Path(maps[name]))):
            continue
        for photo, files in masks.items():
            if len(maps) == 1 or photo.startswith(name.rpartition("/")[0]):
                # The masks of single objects repeat those of the classes, in other colours.
                paths = tuple(x for x in files.paths if "SegmentationObject" not in x)
                masks[photo] = (
                    replace(files, paths=paths, background=background) if paths else files
                )
    return masks


def _background(path: Path) -> tuple[Colour, ...]:
    """Black is among them, unless it is the colour of a defect. None where it is the only one."""
    is_sound: dict[Colour, bool] = {_BLACK: True}
    for line in read_text(path, SMALL_TEXT).splitlines():
        if found := _NAME_FIRST.match(line) or _COLOUR_FIRST.match(line):
            colour = tuple(map(int, re.findall(r"\d+", found["colour"])))
            is_sound[colour] = label_key(found["name"]) in _BACKGROUND or means_good(found["name"])
    background = tuple(colour for colour in is_sound if is_sound[colour])
    return () if background == (_BLACK,) else background
