"""What labelling tools share: a photo with a mark is defective, and one without is good."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import read_text
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.labels import DEFECTIVE, label_key
from qcsvm.data.layouts.class_folders import read_class_folders
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.words import hints_at_defect, means_good
from qcsvm.data.masks import Outline, Outlines

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]+\.\w+$")


@dataclass(frozen=True)
class Mark:
    kind: str
    outlines: tuple[Outline, ...] = ()


def label_of(marks: Sequence[Mark], request: Request) -> str:
    """A mark of a class such as `ok` is no defect."""
    if defects := _defects(marks, request):
        return ",".join(sorted({mark.kind.strip() or DEFECTIVE for mark in defects}))
    return next((mark.kind for mark in marks if request.is_good(mark.kind)), request.good_label)


def mask_of(marks: Sequence[Mark], request: Request) -> Outlines | None:
    outlines = tuple(each for mark in _defects(marks, request) for each in mark.outlines)
    return Outlines(outlines) if outlines else None


def _defects(marks: Sequence[Mark], request: Request) -> list[Mark]:
    return [mark for mark in marks if not (request.is_good(mark.kind) or means_good(mark.kind))]


def original_of(name: str) -> str:
    """Roboflow writes several altered copies of a photo, which must stay on one side of a split."""
    found = _ROBOFLOW_COPY.search(name)
    return found[1] if found else ""


def marked_catalogue(
    listing: Listing,
    request: Request,
    marks: dict[str, list[Mark]],
    splits: dict[str, str] | None = None,
) -> Catalogue:
    """`marks` and `splits` are by the photo's name. Folders that give labels keep that job."""

    def marked(photo: PhotoRecord) -> PhotoRecord:
        mask = photo.mask or mask_of(marks.get(photo.name, []), request)
        return replace(photo, mask=mask, group=original_of(photo.name))

    if listing.has_good_folder(request):
        catalogue = read_class_folders(listing, request)
        return replace(catalogue, photos=tuple(map(marked, catalogue.photos)))
    listing = listing.without_unseen(marks)

    def label(name: str) -> str:
        folder = name.rpartition("/")[0].rpartition("/")[2]
        is_sorted_out = name not in marks and hints_at_defect(folder)
        return folder if is_sorted_out else label_of(marks.get(name, []), request)

    photos = [marked(listing.record(name, label(name))) for name in listing.photos]
    notes = ["The labels come from the annotations: a photo with none is good."]
    if bare := sum(x.name not in marks and x.label == request.good_label for x in photos):
        notes.append(
            f"{bare:,} photos are not mentioned in the annotations, and count as good. "
            "Move out any that nobody has looked at."
        )
    return listing.catalogue(photos, notes=notes, splits=splits)


@contextmanager
def reading(path: Path | str, tool: str) -> Iterator[None]:
    """Names the file whose content is not what the tool writes."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise QcsvmError(f"{path} is not as {tool} writes it: {cause}. Export it again.") from None


def json_in(path: Path | str, *keys: str) -> Any:
    """The content of a JSON file that names these keys; else None."""
    text = read_text(Path(path))
    return json.loads(text) if all(f'"{key}"' in text for key in keys) else None


def in_shares(points: Iterable[Sequence[float]], width: float, height: float) -> Outline:
    outline = tuple((float(x) / float(width), float(y) / float(height)) for x, y in points)
    if len(outline) < 2 or not all(math.isfinite(x + y) for x, y in outline):
        raise ValueError("a shape lacks corners, or has one that is not a number")
    return outline


class PhotoFinder:
    """Finds photos by the paths that a tool wrote on another machine."""

    def __init__(self, names: Iterable[str], key: Callable[[str], str] = label_key) -> None:
        self._key, self._by_file = key, defaultdict(list)
        for name in names:
            self._by_file[key(name.rpartition("/")[2])].append(name)

    def named_as(self, path: str) -> list[str]:
        return self._by_file.get(self._key(path.rpartition("/")[2]), [])

    def find(self, written: str, near: str = "") -> list[str]:
        """Those of the same file name that share most folders with `written` and `near`."""
        *folders, file = written.replace("\\", "/").casefold().split("/")
        named = self.named_as(file)
        hints = {*folders, *re.split(r"[/_.]", near.casefold()), *near.casefold().split("/")}
        shared = [len(hints.intersection(name.casefold().split("/")[:-1])) for name in named]
        return [name for name, count in zip(named, shared, strict=True) if count == max(shared)]
