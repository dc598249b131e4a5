"""A folder of good parts, with nothing that labels them."""

from pathlib import Path

from qcsvm.core.errors import ConfigError, listed
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.layouts.inner_manifest import sheets_in
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.manifest import manifest_text
from qcsvm.data.layouts.words import hints_at_defect, is_container, means_good, split_above


def read_good_only(listing: Listing, request: Request) -> Catalogue | None:
    """Only `init`, which says what it assumed, may take photos as good that nothing calls so."""
    own_name = listing.folder.resolve().name
    if request.source.layout != "good_only":
        is_flat = all(map(is_container, listing.folder_names))
        is_called_good = request.is_good(own_name) or means_good(own_name)
        if not is_flat or not (is_called_good or request.may_assume):
            return None
        doubts = [name for name in listing.photos if _may_be_defective(name)]
        doubts += listing.documents_like(".json", ".xml")
        doubts += [name for name, path in sheets_in(listing).items() if _is_unread(path)]
        if not is_called_good and (doubts or hints_at_defect(own_name)):
            raise ConfigError(
                f"No folder in {listing.folder} gives a label, and these suggest that not all "
                f"parts are good: {listed(doubts or [own_name], 3)}.\nSort the photos into folders "
                "such as good/ and bad/, or write a manifest with their file names in full (a.png, "
                f"not a). If all are good, run: qcsvm init {listing.folder} --layout good_only"
            )
    note = f"No folder gives a label, so all photos in {listing.folder} count as good parts."
    return listing.catalogue(
        [listing.record(name, request.good_label) for name in listing.photos], notes=[note]
    )


def _is_unread(sheet: str) -> bool:
    """It names no photo's file, and yet may hold labels."""
    return manifest_text(Path(sheet)) is None


def _may_be_defective(name: str) -> bool:
    return hints_at_defect(name.rpartition(".")[0]) or split_above(name) == "test"
