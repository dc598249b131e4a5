"""Real-IAD: `OK/S0001/…_C1_….jpg` and `NG/KIND/S0001/…`, with a folder a part and five cameras."""

import re
from dataclasses import replace
from pathlib import Path

from qcsvm.data.catalogue import Catalogue
from qcsvm.data.layouts.documents import parsed_json, reading, text_with
from qcsvm.data.layouts.listing import Listing, Request

_PHOTO = re.compile(
    r"(?P<part>(?P<product>(?:.*/)?)(?:OK|NG/(?P<kind>[^/]+))/S\d+)/(?:[^/]*_)?(?P<view>C\d+)[_.][^/]*"
)


def read_real_iad(listing: Listing, request: Request) -> Catalogue | None:
    found = {name: match for name in listing.photos if (match := _PHOTO.fullmatch(name))}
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
