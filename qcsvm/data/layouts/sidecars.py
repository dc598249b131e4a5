"""A file of marks for each photo, under its name: Pascal VOC's XML, and LabelMe's JSON."""

import math
import os
from collections.abc import Callable, Sequence
from xml.etree import ElementTree

from qcsvm.core.errors import QcsvmError, listed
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
from qcsvm.data.layouts.words import words_of
from qcsvm.data.masks import box


def read_voc(listing: Listing, request: Request) -> Catalogue | None:
    return _read(listing, request, ".xml", "Pascal VOC", _voc_marks)


def read_labelme(listing: Listing, request: Request) -> Catalogue | None:
    return _read(listing, request, ".json", "LabelMe", _labelme_marks)


def _read(
    listing: Listing,
    request: Request,
    suffix: str,
    tool: str,
    marks_in: Callable[[str], list[Mark] | None],
) -> Catalogue | None:
    by_stem = {os.path.splitext(name)[0]: name for name in listing.photos}
    finder, marks = PhotoFinder(by_stem), {}
    for name, path in listing.documents_like(suffix).items():
        stem = os.path.splitext(name)[0]
        owners = [stem] if stem in by_stem else finder.find(stem)
        with reading(path, tool):
            own = marks_in(path) if owners else None
        if own is not None and len(owners) > 1:
            raise QcsvmError(f"{path} fits {listed(owners, 3)}. Move it beside its photo.")
        if own is not None:
            marks[by_stem[owners[0]]] = own
    return marked_catalogue(listing, request, marks) if marks else None


def _voc_marks(path: str) -> list[Mark] | None:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(error) from None
    if root.tag != "annotation":
        return None
    marks = []
    for found in root.iter("object"):
        size = [float(root.findtext(f"size/{side}", "")) for side in ("width", "height")]
        left, top, right, bottom = (
            float(found.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
        )
        outline = in_shares(box(left, top, right - left, bottom - top), *size)
        marks.append(Mark(found.findtext("name", "").strip() or "defect", (outline,)))
    return marks


def _labelme_marks(path: str) -> list[Mark] | None:
    content = json_in(path, "shapes", "imageWidth")
    if content is None:
        return None
    marks = [Mark(flag) for flag, is_set in (content.get("flags") or {}).items() if is_set]
    for shape in content["shapes"]:
        points: Sequence[Sequence[float]] = [tuple(map(float, each)) for each in shape["points"]]
        form = "".join(words_of(shape.get("shape_type") or "polygon"))
        if form in ("rectangle", "mask", "circle") and len(points) == 2:
            (x, y), (far_x, far_y) = points
            radius, turns = math.dist(*points), [step * math.tau / 32 for step in range(32)]
            circle = [(x + radius * math.cos(t), y + radius * math.sin(t)) for t in turns]
            points = circle if form == "circle" else box(x, y, far_x - x, far_y - y)
        elif form in ("point", "points", "line", "linestrip"):
            points = [*points, *points[::-1]]  # a line or a point encloses nothing
        outline = in_shares(points, content["imageWidth"], content["imageHeight"])
        marks.append(Mark(str(shape["label"]), (outline,)))
    return marks
