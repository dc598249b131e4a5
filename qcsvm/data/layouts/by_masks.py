"""Folders that are parts, or mean nothing, and masks that tell the labels: KolektorSDD 1 and 2."""

from collections import defaultdict
from dataclasses import replace

from qcsvm.core.errors import QcsvmError
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.labels import DEFECTIVE
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.marks import require_no_strays
from qcsvm.data.layouts.words import class_folders, hints_at_defect, is_container, means_good
from qcsvm.data.masks import MaskFiles

_MOST_PHOTOS_A_PART = 16


def read_by_masks(listing: Listing, request: Request) -> Catalogue | None:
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


def _require_clear_masks(listing: Listing, request: Request, defective: set[str]) -> None:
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
    is_named = not all(map(is_container, class_folders(name)))
    return name.rpartition("/")[0] if is_named else ""


def _are_parts(listing: Listing, piece_of: dict[str, str], defective: set[str]) -> bool:
    """Parts have numbers, or show their defect in only some of their photos. Labels do neither."""
    marks = defaultdict(list)
    for name, piece in piece_of.items():
        marks[piece].append(name in defective)
    if set(marks) == {""}:
        return True
    are_numbered = all(any(map(str.isdigit, piece)) for piece in marks)
    if are_numbered and len(marks) > max(2, len(piece_of) / _MOST_PHOTOS_A_PART):
        return True
    shares = [sum(each) / len(each) for each in marks.values() if any(each)]
    is_complete = all(name in listing.masks for name in piece_of)
    return is_complete and 2 * sum(share < 0.9 for share in shares) > len(shares)
