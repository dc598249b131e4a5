"""A folder for each label, at any depth: `good/` and `bad/`, MVTec AD and AD 2, BTAD."""

import re

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.data.catalogue import Catalogue, SkippedFile
from qcsvm.data.labels import require_good
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.words import class_folders, means_unlabelled

_ANNOTATIONS = re.compile(r"ground[ _-]?truths?|gt|masks|annotations|overlays?", re.IGNORECASE)


def read_class_folders(listing: Listing, request: Request) -> Catalogue:
    """Labels are the folders at the depth where a good label is found."""
    folders = {name: class_folders(name) for name in listing.photos}
    if request.needs_good and listing.folder_names:
        require_good(request.good, listing.folder_names)
    depth = _label_depth(listing, request, {tuple(names) for names in folders.values()})
    photos, skipped, loose, left_out = [], [], [], set()
    for name, above in folders.items():
        if folder := next((each for each in above[: depth + 1] if _is_no_label(each, request)), ""):
            skipped.append(SkippedFile(name, f"in {folder}/, which is no label"))
            left_out.add(f"{folder}/")
        elif len(above) <= depth:
            loose.append(name)
        elif _ANNOTATIONS.fullmatch(above[depth]) and not request.is_good(above[depth]):
            skipped.append(SkippedFile(name, f"in {above[depth]}/, but not a plain mask"))
        else:
            photos.append(listing.record(name, above[depth]))
    if loose or not photos:
        raise QcsvmError(
            f"In {listing.folder}, no folder gives a label to {listed(loose or folders, 5)}.\nMove "
            "each photo into a folder such as good/ or defective/, or leave it out with "
            "data.include."
        )
    note = (
        f"By their name, the photos in {listed(sorted(left_out))} have no label. If such a folder "
        "is a kind of defect, rename it."
    )
    return listing.catalogue(photos, skipped, [note] if left_out else [])


def _is_no_label(folder: str, request: Request) -> bool:
    is_inspection = request.source.task in (None, "inspection")
    if not is_inspection and folder.casefold() in ("unknown", "unsure", "uncertain", "pending"):
        return False  # a fair name for a class
    return means_unlabelled(folder) and not request.is_good(folder)


def _label_depth(listing: Listing, request: Request, layouts: set[tuple[str, ...]]) -> int:
    example_at: dict[int, str] = {}
    for names in sorted(layouts):
        if depths := [depth for depth, name in enumerate(names) if request.is_good(name)]:
            example_at.setdefault(depths[0], "/".join(names))
    if len(example_at) > 1:
        first = example_at[min(example_at)]
        raise ConfigError(
            f"In {listing.folder}, the good label appears at different depths "
            f"({listed(example_at.values())}), so it is unclear which folders are labels.\n"
            f"Name the folder that holds {first} and its defects alone, narrow the photos with "
            "--include (data.include), or write a manifest."
        )
    return min(example_at, default=0)
