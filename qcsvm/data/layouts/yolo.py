"""YOLO: a text file for each photo, with a line `class x y width height` or a polygon a defect."""

import os
import re
from pathlib import Path

import yaml

from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.files import read_text
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.marks import Mark, PhotoFinder, marked_catalogue, reading
from qcsvm.data.layouts.words import is_container, split_above, split_in_name, words_of
from qcsvm.data.masks import box

_LABEL_FOLDERS = ("labels", "label", "annotations", "yolo")
_SPLIT_AND_CONTENT = re.compile(r"^(train|test|val|valid)[ _-](?:images|labels)$")
_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def read_yolo(listing: Listing, request: Request) -> Catalogue | None:
    texts = list(listing.documents_like(".txt"))
    own = _own_texts(list(listing.photos), texts)
    lines = {photo: read_text(Path(listing.documents[name])) for photo, name in own.items()}
    # Cameras, too, leave a text file beside each photo.
    if not own or not (any(map(_starts_with_mark, lines.values())) or _is_apart(own)):
        return None
    kinds = _class_names(listing)
    marks = {
        photo: _marks(listing.documents[own[photo]], text, kinds) for photo, text in lines.items()
    }
    strays = set(texts) - set(own.values())
    lost = [name for name in strays if _is_in_label_folder(name) and _holds_marks(listing, name)]
    if lost and len(own) < len(listing.photos) and not request.source.include:
        raise QcsvmError(
            f"In {listing.folder}, no photo has the name of {listed(sorted(lost), 3)}, and some "
            "photos have no such file, so a defective photo might be taken as good.\n"
            "Name each file like its photo, or remove it."
        )
    return marked_catalogue(listing, request, marks, _listed_splits(listing))


def _own_texts(photos: list[str], texts: list[str]) -> dict[str, str]:
    """By the usual folders; failing that, by the name alone, wherever the two are kept."""
    by_key = {_key(name): name for name in texts}
    if own := {photo: by_key[_key(photo)] for photo in photos if _key(photo) in by_key}:
        return own
    finder = PhotoFinder(by_stem := {os.path.splitext(name)[0]: name for name in photos})
    for text in texts:
        owners = finder.find(os.path.splitext(text)[0])
        owners = [x for x in owners if split_above(x) == split_above(text)] or owners
        if len(owners) == 1:
            own[by_stem[owners[0]]] = text
    return own


def _listed_splits(listing: Listing) -> dict[str, str]:
    """From files such as `train.txt` and `val.txt`, with a photo's path on each line."""
    finder = PhotoFinder(listing.photos)
    splits: dict[str, str] = {}
    for name, path in listing.documents_like(".txt").items():
        if "/" not in name and (split := split_in_name(name)):
            found = (finder.find(line.strip()) for line in read_text(Path(path)).splitlines())
            splits |= {photos[0]: split for photos in found if len(photos) == 1}
    return splits


def _key(name: str) -> tuple[str, ...]:
    """The same for `images/train/1.png` and `labels/train/1.txt`."""
    *folders, stem = os.path.splitext(name)[0].casefold().split("/")
    bare = (_SPLIT_AND_CONTENT.sub(r"\1", each) for each in folders)
    return *(each for each in bare if not (each in _LABEL_FOLDERS or is_container(each))), stem


def _is_in_label_folder(name: str) -> bool:
    return not set(words_of(name.rpartition("/")[0])).isdisjoint(_LABEL_FOLDERS)


def _is_apart(own: dict[str, str]) -> bool:
    return any(map(_is_in_label_folder, own.values()))


def _holds_marks(listing: Listing, name: str) -> bool:
    return _starts_with_mark(read_text(Path(listing.documents[name])))


def _starts_with_mark(text: str) -> bool:
    try:
        return bool(_mark(text.strip().partition("\n")[0], {}))
    except ValueError:
        return False


def _marks(path: str, text: str, kinds: dict[int, str]) -> list[Mark]:
    marks = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line := line.partition("#")[0].strip():
                marks.append(_mark(line, kinds))
        except ValueError:
            raise QcsvmError(
                f"{path}, line {number}: {line[:60]!r} is not YOLO's `class x y width height`, or "
                "a class and a polygon, in shares of the photo from 0 to 1. Mend the line."
            ) from None
    return marks


def _mark(line: str, kinds: dict[int, str]) -> Mark:
    number, *values = map(float, line.replace(",", ".").split())
    if len(values) % 2:
        values.pop()  # a detector's confidence
    # Tools let a box stick out a little; far more means pixels.
    if len(values) < 4 or not number.is_integer() or not all(-1 <= x <= 2 for x in values):
        raise ValueError(line)
    if len(values) == 4:
        x, y, width, height = values
        outline = box(x - width / 2, y - height / 2, width, height)
    else:
        outline = tuple(zip(values[::2], values[1::2], strict=True))
    return Mark(kinds.get(int(number), f"class {int(number)}"), (outline,))


def _class_names(listing: Listing) -> dict[int, str]:
    for name, path in sorted(listing.documents.items(), key=lambda item: item[0].count("/")):
        if name.lower().endswith(_CLASS_LISTS):
            return dict(enumerate(map(str.strip, read_text(Path(path)).strip().splitlines())))
        if name.lower().endswith((".yaml", ".yml")) and "names" in (text := read_text(Path(path))):
            with reading(path, "YOLO"):
                try:
                    # As text, or a class called `no` would become False.
                    names = yaml.load(text, yaml.BaseLoader).get("names")
                except yaml.YAMLError as error:
                    raise ValueError(" ".join(str(error).split())) from None
                if names:
                    pairs = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(number): str(kind) for number, kind in pairs}
    return {}
