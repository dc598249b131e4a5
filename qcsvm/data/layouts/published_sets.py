"""The layouts of published data sets: VisA, Real-IAD, and sets that are labelled by masks alone."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import read_text
from qcsvm.core.labels import DEFECTIVE
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.layouts.documents import parsed_json, reading, text_with
from qcsvm.data.layouts.listing import LayoutRequest, Listing
from qcsvm.data.layouts.manifest import manifest_catalogue
from qcsvm.data.layouts.marks import require_no_strays
from qcsvm.data.layouts.words import class_folders, hints_at_defect, is_container, means_good
from qcsvm.data.masks import MaskFiles
from qcsvm.data.source import DataSource

# Numbered folders are taken for parts if they hold fewer photos than this on average.
_MOST_PHOTOS_PER_PART = 16
_REAL_IAD_PATH = re.compile(
    r"(?P<part>(?P<product>(?:.*/)?)(?:OK|NG/(?P<kind>[^/]+))/S\d+)/(?:[^/]*_)?(?P<view>C\d+)[_.][^/]*"
)


def read_visa(listing: Listing, request: LayoutRequest) -> Catalogue | None:
    """Read a folder of the VisA data set, or return None if it is not one.

    Each product's `image_anno.csv` gives the labels, and `split_csv/1cls.csv` gives the split.
    """
    sheets = [Path(path) for path in listing.documents_like("image_anno.csv").values()]
    if not sheets:
        return None
    kinds = _by_file(sheets)
    split_sheet = Path(os.path.abspath(sheets[0])).parents[1] / "split_csv" / "1cls.csv"
    sides = _by_file([split_sheet] if split_sheet.is_file() else [])
    files = {name: os.path.abspath(path) for name, path in listing.photos.items()}
    listing = listing.without(
        (name for name, file in files.items() if file not in kinds), "not in image_anno.csv"
    )
    return listing.catalogue(
        [listing.record(name, kinds[files[name]].label) for name in listing.photos],
        splits={name: sides[file].side for name, file in files.items() if file in sides},
    )


def _by_file(sheets: list[Path]) -> dict[str, PhotoRecord]:
    """Return the photos that some manifests list, by their absolute paths."""
    found: dict[str, PhotoRecord] = {}
    for sheet in sheets:
        request = LayoutRequest(DataSource(path=sheet), (), needs_good=False)
        catalogue = manifest_catalogue(sheet, read_text(sheet), request, needs_labels=False)
        found |= {os.path.abspath(photo.path): photo for photo in catalogue.photos}
    return found


def read_real_iad(listing: Listing, request: LayoutRequest) -> Catalogue | None:
    """Read a folder of the Real-IAD data set, or return None if it is not one.

    Each photo's path gives its label, its part and its camera view.
    """
    found = {name: match for name in listing.photos if (match := _REAL_IAD_PATH.fullmatch(name))}
    if len(found) < len(listing.photos):
        return None
    marked_parts = {found[name]["part"] for name in found if name in listing.masks}
    photos, hidden = [], 0
    for name, match in found.items():
        # As in the set's own lists: a view that does not show the part's defect is good.
        is_hidden = match["kind"] and match["part"] in marked_parts and name not in listing.masks
        hidden += bool(is_hidden)
        label = "OK" if is_hidden else match["kind"] or "OK"
        photos.append(replace(listing.record(name, label), part=match["part"], view=match["view"]))
    sides = {
        product + name: side
        for product in {match["product"] for match in found.values()}
        for name, side in _published_split(listing.folder / product).items()
    }
    note = (
        f"{hidden:,} photos of defective parts have no mask, so their view does not show the "
        "defect. They count as good photos, and their parts as defective."
    )
    return listing.catalogue(photos, notes=[note] if hidden else [], splits=sides)


def _published_split(product: Path) -> dict[str, str]:
    """Return `train` or `test` for each photo of a Real-IAD product, from the set's own lists."""
    product = product.resolve()
    for above in product.parents[:2]:
        for folder in ("realiad_jsons", "realiad_jsons/realiad_jsons"):
            if (file := above / folder / f"{product.name}.json").is_file():
                with reading(file, "Real-IAD"):
                    lists = parsed_json(text_with(str(file)))
                    return {
                        x["image_path"]: side for side in ("train", "test") for x in lists[side]
                    }
    return {}


def read_by_masks(listing: Listing, request: LayoutRequest) -> Catalogue | None:
    """Label each photo by its mask: defective if that marks anything, and otherwise good.

    Return None if there are no masks, or if the folders seem to give the labels.
    """
    is_asked = request.source.layout == "masks"
    may_be_labels = any(
        request.is_good(name) or means_good(name) or hints_at_defect(name)
        for name in listing.folder_names
    )
    if not listing.masks or (may_be_labels and not is_asked):
        return None
    listing = listing.without_unseen(listing.masks)
    piece_of = {name: _piece(name) for name in listing.photos}
    defective = {name for name in listing.photos if _is_marked(listing, name)}
    if not (is_asked or _are_parts(listing, piece_of, defective)):
        return None
    _require_clear_masks(listing, request, defective)
    has_pieces = len(set(piece_of.values())) > 2
    photos = [
        replace(
            listing.record(name, DEFECTIVE if name in defective else request.good_label),
            group=piece if has_pieces else "",
        )
        for name, piece in piece_of.items()
    ]
    notes = ["The labels come from the masks: a photo is defective where its mask is not empty."]
    if bare := sum(photo.mask is None for photo in photos):
        notes.append(f"{bare:,} photos have no mask, and count as good.")
    if has_pieces:
        notes.append("The photos of one folder stay on one side of every split.")
    return listing.catalogue(photos, notes=notes)


def _require_clear_masks(listing: Listing, request: LayoutRequest, defective: set[str]) -> None:
    """Refuse non-empty masks that fit no photo, and masks that make every photo defective."""
    if any(name not in listing.masks for name in listing.photos):
        strays = [file.name for file in listing.skipped if file.reason.startswith("a mask")]
        is_empty = {x: MaskFiles((str(listing.folder / x),)).is_empty() for x in strays}
        require_no_strays(listing, request, [name for name in strays if not is_empty[name]])
    if request.needs_good and len(defective) == len(listing.photos):
        raise QcsvmError(
            f"In {listing.folder}, every mask marks a defect, so no photo is good.\nAdd photos of "
            "good parts. If the masks' background is not black, put a labelmap.txt in that folder "
            "which gives its colour, as in: background:255,255,255"
        )


def _is_marked(listing: Listing, name: str) -> bool:
    return name in listing.masks and not listing.masks[name].is_empty()


def _piece(name: str) -> str:
    """Return a photo's folder, which may stand for one part, or "" for a name like `images`."""
    is_named = not all(map(is_container, class_folders(name)))
    return name.rpartition("/")[0] if is_named else ""


def _are_parts(listing: Listing, piece_of: dict[str, str], defective: set[str]) -> bool:
    """Return whether the folders stand for physical parts, and not for classes.

    The folders of parts are numbered, or show a defect in only some of their photos.
    """
    marks = defaultdict(list)
    for name, piece in piece_of.items():
        marks[piece].append(name in defective)
    if set(marks) == {""}:
        return True
    are_numbered = all(any(map(str.isdigit, piece)) for piece in marks)
    if are_numbered and len(marks) > max(2, len(piece_of) / _MOST_PHOTOS_PER_PART):
        return True
    shares = [sum(flags) / len(flags) for flags in marks.values() if any(flags)]
    is_complete = all(name in listing.masks for name in piece_of)
    return is_complete and 2 * sum(share < 0.9 for share in shares) > len(shares)
