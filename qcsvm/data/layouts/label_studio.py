"""Label Studio's CSV: addresses on its server in place of paths, and JSON in the cells."""

import json
import math
import re
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from qcsvm.data.labels import label_key
from qcsvm.data.layouts.folders import photos_below
from qcsvm.data.layouts.marks import Mark, PhotoFinder, in_shares
from qcsvm.data.masks import Outline, box

_ADDRESS = re.compile(r"/data/(upload|local-files)/|/?upload/\d+/|\w{2,}://")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")


def is_address(cell: str) -> bool:
    return bool(_ADDRESS.match(cell))


def path_in(cell: str) -> str:
    """`/data/local-files/?d=a%20b.png` names `a b.png`, and a signed address ends in a query."""
    return unquote(cell.partition("?d=")[2] or cell.partition("?")[0]) if is_address(cell) else cell


class Uploads:
    """The photos below a folder, by their addresses."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _names(self) -> list[str]:
        return [name for name, _ in photos_below(self._folder)]

    @cached_property
    def _finder(self) -> PhotoFinder:
        return PhotoFinder(self._names)

    @cached_property
    def _upload_finder(self) -> PhotoFinder:
        return PhotoFinder(self._names, key=_as_uploaded)

    def names_of(self, address: str) -> list[str]:
        path = path_in(address)
        bare = _UPLOAD_PREFIX.sub("", path)
        found = self._finder.find(path) or self._finder.find(bare)
        return found or self._upload_finder.named_as(bare)


def _as_uploaded(file: str) -> str:
    """An upload turns spaces into underscores, and drops brackets and the like."""
    return re.sub(r"[^-\w.]", "", label_key(file.replace(" ", "_")))


def holds_marks(cell: str) -> bool:
    return cell.startswith(('[{"', '{"'))


def marks_in(cell: str) -> list[Mark]:
    """Several choices, or regions in percent of the photo."""
    content = json.loads(cell) if holds_marks(cell) else [cell] * bool(cell.strip("[]"))
    marks = []
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, str):
            marks.append(Mark(item))
            continue
        kinds = [kind for key in item if key.endswith(("labels", "choices")) for kind in item[key]]
        marks += [Mark(kind, _outlines(item)) for kind in kinds or ["defect"]]
    return marks


def _outlines(region: dict[str, Any]) -> tuple[Outline, ...]:
    if "points" in region:
        return (in_shares(region["points"], 100, 100),)
    if "x" not in region:
        return ()
    if "radiusX" in region:
        across, down = region["radiusX"], region["radiusY"]
        corners = box(-across, -down, 2 * across, 2 * down)
    else:
        corners = box(0, 0, region["width"], region.get("height", 0))
    # A region turns about its (x, y), in pixels and not in percent.
    angle = math.radians(region.get("rotation") or 0)
    aspect = region.get("original_width", 1) / region.get("original_height", 1)
    cos, sin = math.cos(angle), math.sin(angle)
    turned = [
        (region["x"] + x * cos - y * sin / aspect, region["y"] + x * sin * aspect + y * cos)
        for x, y in corners
    ]
    return (in_shares(turned, 100, 100),)
