"""CVAT for images: an XML file that lists photos, with shapes and tags on them."""

from xml.etree.ElementTree import Element

from qcsvm.core.errors import QcsvmError
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.layouts.documents import parsed_xml, reading, text_with
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.marks import Entry, Mark, Points, ellipse, listed_catalogue, placed
from qcsvm.data.masks import box


def read_cvat(listing: Listing, request: Request) -> Catalogue | None:
    entries, classes = [], []
    for name, path in listing.each_document(".xml"):
        if not text_with(path, "<annotations"):
            continue
        with reading(path, "CVAT"):
            root = parsed_xml(path)
            if root.find("track") is not None:
                raise QcsvmError(f"{path} holds a video's tracks. Export it as CVAT for images.")
            classes += [x.text or "" for x in root.iterfind("meta/*/labels/label/name")]
            for image in root.iterfind("image"):
                size = float(image.attrib["width"]), float(image.attrib["height"])
                marks = [Mark.drawn(x.attrib["label"], _shapes(x), *size) for x in image]
                entries.append(Entry(name, image.attrib["name"], marks, image.get("subset", "")))
    if not entries:
        return None
    return listed_catalogue(listing, request, entries, classes, "not in CVAT's file")


def _shapes(element: Element) -> list[Points]:
    """None for a tag. The box of a run-length mask stands in for it."""

    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation", 0))
    if element.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        centred = box((left - right) / 2, (top - bottom) / 2, right - left, bottom - top)
        return [placed(centred, (left + right) / 2, (top + bottom) / 2, degrees)]
    if element.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return [placed(ellipse(across, down), x, y, degrees)]
    if element.tag == "mask":
        return [box(*numbers("left", "top", "width", "height"))]
    if "points" not in element.attrib:
        return []
    points = [list(map(float, pair.split(","))) for pair in element.attrib["points"].split(";")]
    if element.tag == "points":
        return [[point, point] for point in points]
    return [points if element.tag == "polygon" else points + points[::-1]]
