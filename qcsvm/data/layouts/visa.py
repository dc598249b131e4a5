"""VisA: each product's `image_anno.csv` gives the kinds, and `split_csv/1cls.csv` the split."""

import os
from pathlib import Path

from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.manifest import manifest_photos


def read_visa(listing: Listing, request: Request) -> Catalogue | None:
    sheets = [Path(path) for path in listing.documents.values() if path.endswith("image_anno.csv")]
    if not sheets:
        return None
    kinds = _by_file([photo for sheet in sheets for photo in manifest_photos(sheet)])
    split_sheet = Path(os.path.abspath(sheets[0])).parents[1] / "split_csv" / "1cls.csv"
    sides = _by_file(manifest_photos(split_sheet)) if split_sheet.is_file() else {}
    files = {name: os.path.abspath(path) for name, path in listing.photos.items()}
    listing = listing.without(
        (name for name, file in files.items() if file not in kinds), "not in image_anno.csv"
    )
    return listing.catalogue(
        [listing.record(name, kinds[files[name]].label) for name in listing.photos],
        splits=[sides[files[name]].side if files[name] in sides else "" for name in listing.photos],
    )


def _by_file(photos: list[PhotoRecord]) -> dict[str, PhotoRecord]:
    return {os.path.abspath(photo.path): photo for photo in photos}
