"""The ways in which people lay photos out, each read into a catalogue."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.files import read_text
from qcsvm.data.catalogue import Catalogue, Side, SkippedFile
from qcsvm.data.labels import GOOD
from qcsvm.data.layouts.by_masks import read_by_masks
from qcsvm.data.layouts.class_folders import read_class_folders
from qcsvm.data.layouts.coco import read_coco
from qcsvm.data.layouts.folders import photos_below
from qcsvm.data.layouts.good_only import read_good_only
from qcsvm.data.layouts.inner_manifest import read_inner_manifest
from qcsvm.data.layouts.listing import Listing, Request, list_folder
from qcsvm.data.layouts.manifest import manifest_catalogue, manifest_text
from qcsvm.data.layouts.real_iad import read_real_iad
from qcsvm.data.layouts.sidecars import read_labelme, read_voc
from qcsvm.data.layouts.visa import read_visa
from qcsvm.data.layouts.words import good_labels, require_good_labels
from qcsvm.data.layouts.yolo import read_yolo
from qcsvm.data.source import DataSource

# Tried in this order. A reader answers None where the folder is not laid out its way.
LAYOUTS: dict[str, Callable[[Listing, Request], Catalogue | None]] = {
    "visa": read_visa,
    "real_iad": read_real_iad,
    "coco": read_coco,
    "yolo": read_yolo,
    "voc": read_voc,
    "labelme": read_labelme,
    "manifest": read_inner_manifest,
    "masks": read_by_masks,
    "good_only": read_good_only,
    "folders": read_class_folders,
}


def read_catalogue(source: DataSource, needs_good: bool = True) -> Catalogue | None:
    """The labelled photos at `source.path`; None where that is a table of numbers."""
    good = source.good or ((GOOD,) if source.task in (None, "inspection") else ())
    request = Request(source, good, needs_good)
    if listing := _listing(source):
        layout, catalogue = _read_folder(listing, request, _layouts_for(listing, request))
    elif text := manifest_text(source.path):
        layout, catalogue = "manifest", manifest_catalogue(source.path, text, request)
    else:
        return None
    keeps_split = layout == "manifest" if source.published_split is None else source.published_split
    return catalogue if keeps_split else _pooled(catalogue)


def recognise(source: DataSource) -> tuple[DataSource, Catalogue] | None:
    """For `init`: the photos, and the source with its layout and its good labels filled in."""
    layout, good = None, source.good or ()
    if listing := _listing(source):
        good = good or good_labels(listing.folder_names)
        request = Request(source, good, needs_good=True, may_assume=True)
        layout, catalogue = _read_folder(listing, request, _asked(source) or LAYOUTS)
        labels = listing.folder_names if layout == "folders" else _labels(catalogue)
    elif text := manifest_text(source.path):
        catalogue = manifest_catalogue(source.path, text, Request(source, good, needs_good=True))
        labels = _labels(catalogue)
    else:
        return None
    good = source.good or require_good_labels(labels)
    return source.model_copy(update={"layout": layout, "good": good}), catalogue


def catalogue_to_evaluate(source: DataSource, side: Side = "") -> Catalogue | None:
    """For `evaluate`: all labelled photos, or one side of the data's own split."""
    update = {"published_split": True, "layout": source.layout or "auto"}
    catalogue = read_catalogue(source.model_copy(update=update), needs_good=False)
    if catalogue is None:
        return None
    sides = Counter(photo.side for photo in catalogue.photos)
    if side and not sides[side]:
        raise ConfigError(f"{source.path} marks no photos as {side}. Leave --split out.")
    if side:
        return catalogue.take([n for n, photo in enumerate(catalogue.photos) if photo.side == side])
    note = (
        f"These figures cover all {len(catalogue):,} photos. The data marks {sides['test']:,} of "
        "them as its test photos; to score those alone, add --split test."
    )
    return _noted(catalogue, [note] * (0 < sides["test"] < len(catalogue)))


def skipped_lines(skipped: Iterable[SkippedFile]) -> list[str]:
    """A sentence for each reason."""
    names = defaultdict(list)
    for file in skipped:
        names[file.reason].append(file.name)
    return [
        f"Left out {len(files):,} file{'s' * (len(files) > 1)} ({reason}): {listed(files, 3)}."
        for reason, files in names.items()
    ]


def _labels(catalogue: Catalogue) -> set[str]:
    return {photo.label for photo in catalogue.photos}


def _listing(source: DataSource) -> Listing | None:
    """Of the folder; or of the one that a COCO file or YOLO's `data.yaml` describes."""
    path = source.path
    if not path.exists():
        raise ConfigError(
            f"The data {path} does not exist. In a config, a path is relative to the config file."
        )
    if path.is_dir():
        return list_folder(path, source.include)
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        return None
    if not any(key in read_text(path) for key in ('"annotations"', "names")):
        raise ConfigError(f"{path} is neither a COCO file nor YOLO's data.yaml. Name the photos.")
    has_photos = any(photos_below(path.parent))
    folder = path.parent if has_photos else Path(os.path.normpath(path.parent / ".."))
    listing = list_folder(folder, source.include)
    rivals = listing.documents_like(".json", ".yaml", ".yml")
    kept = {
        name: file
        for name, file in listing.documents.items()
        if name not in rivals or path.samefile(file)
    }
    return replace(listing, documents=kept)


def _asked(source: DataSource) -> list[str]:
    if source.layout not in (None, "auto", *LAYOUTS):
        raise ConfigError(f"{source.layout!r} is no layout. There are: {listed(LAYOUTS, 20)}.")
    return [source.layout] if source.layout in LAYOUTS else []


def _layouts_for(listing: Listing, request: Request) -> Iterable[str]:
    if asked := _asked(request.source):
        return asked
    # Other labels would give other folds, so a config that works by folders keeps them.
    works_by_folders = listing.has_good_folder(request) and request.source.path.is_dir()
    keeps_folders = works_by_folders and not (listing.glob_admits_masks or request.source.layout)
    return ["folders"] if keeps_folders or not request.good else LAYOUTS


def _read_folder(listing: Listing, request: Request, names: Iterable[str]) -> tuple[str, Catalogue]:
    for name in names:
        if (catalogue := LAYOUTS[name](listing, request)) is not None:
            return name, catalogue
    raise ConfigError(
        f"{listing.folder} is not laid out as {request.source.layout}. Mend data.layout (or "
        "--layout), or remove it to have the layout found."
    )


def _pooled(catalogue: Catalogue) -> Catalogue:
    photos = (replace(photo, side="") if photo.side else photo for photo in catalogue.photos)
    return replace(catalogue, photos=tuple(photos))


def _noted(catalogue: Catalogue, notes: Iterable[str]) -> Catalogue:
    return replace(catalogue, notes=(*catalogue.notes, *notes))
