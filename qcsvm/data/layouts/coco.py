"""COCO: JSON files that list photos, and boxes or polygons on them."""

from collections import defaultdict
from typing import Any

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.marks import (
    Mark,
    PhotoFinder,
    in_shares,
    json_in,
    marked_catalogue,
    reading,
)
from qcsvm.data.layouts.words import split_in_name
from qcsvm.data.masks import box


def read_coco(listing: Listing, request: Request) -> Catalogue | None:
    finder = PhotoFinder([*listing.photos, *(file.name for file in listing.skipped)])
    marks: dict[str, list[Mark]] = {}
    listed_in: dict[str, str] = {}
    for name, path in listing.documents_like(".json").items():
        with reading(path, "COCO"):
            content = json_in(path, "images", "annotations", "categories")
            for written, own in _marks_by_file(content) if content else ():
                photo = _one_photo(finder.find(written, near=name), written, path)
                if listed_in.setdefault(photo, name) != name:
                    raise ConfigError(
                        f"Both {listed_in[photo]} and {name} annotate {photo}. Name the one that "
                        f"counts, as in: qcsvm init {path}"
                    )
                marks.setdefault(photo, []).extend(own)
    if not marks:
        return None
    # Some tools list only the photos with a mark. If this one lists others, the rest are unseen.
    is_one_of_several = request.source.path.is_file()
    if (is_one_of_several or not all(marks.values())) and not listing.has_good_folder(request):
        unseen = (name for name in listing.photos if name not in marks)
        listing = listing.without(unseen, "not in the COCO file")
    splits = {photo: split_in_name(name) for photo, name in listed_in.items()}
    return marked_catalogue(listing, request, marks, splits)


def _one_photo(found: list[str], written: str, path: str) -> str:
    if len(found) != 1:
        cause = f"which could be {listed(found, 3)}" if found else "but no photo has that name"
        raise QcsvmError(f"{path} lists {written}, {cause}. Mend its file_name, or move the photo.")
    return found[0]


def _marks_by_file(content: Any) -> list[tuple[str, list[Mark]]]:
    # Tools disagree on whether an id is a number or a text.
    kinds = {str(category["id"]): str(category["name"]) for category in content["categories"]}
    images = {str(image["id"]): image for image in content["images"]}
    marks = defaultdict(list)
    for annotation in content["annotations"]:
        key = str(annotation["image_id"])
        if key not in images:
            raise ValueError(f"an annotation is on the image {key}, which it does not list")
        size = float(images[key]["width"]), float(images[key]["height"])
        shapes = annotation.get("segmentation")
        # A run-length mask is a dictionary, and its box stands in for it.
        polygons = [each for each in shapes if len(each) >= 6] if isinstance(shapes, list) else []
        corners = [tuple(zip(each[::2], each[1::2], strict=True)) for each in polygons]
        if not corners and annotation.get("bbox"):
            corners = [box(*map(float, annotation["bbox"]))]
        outlines = tuple(in_shares(each, *size) for each in corners)
        marks[key].append(Mark(kinds[str(annotation["category_id"])], outlines))
    return [(image["file_name"], marks[key]) for key, image in images.items()]
