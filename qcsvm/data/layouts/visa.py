"""VisA: each product's `image_anno.csv` gives the kinds, and `split_csv/1cls.csv` the split."""

import os
from pathlib import Path

from qcsvm.core.files import read_text
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.manifest import manifest_catalogue
from qcsvm.data.source import DataSource


def read_visa(listing: Listing, request: Request) -> Catalogue | None:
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
    found: dict[str, PhotoRecord] = {}
    for sheet in sheets:
        request = Request(DataSource(path=sheet), (), needs_good=False)
        catalogue = manifest_catalogue(sheet, read_text(sheet), request, needs_labels=False)
        found |= {os.path.abspath(photo.path): photo for photo in catalogue.photos}
    return found
