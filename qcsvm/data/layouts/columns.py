"""Finding a manifest's header, and which of its columns is which."""

import re
from dataclasses import dataclass
from pathlib import Path

from qcsvm.base.errors import ConfigError, QcsvmError, listed
from qcsvm.data.labels import label_key, one_spelling
from qcsvm.data.layouts.folders import is_picture
from qcsvm.data.layouts.listing import Request
from qcsvm.data.layouts.words import means_good
from qcsvm.data.sheets import Line, Sheet, find_header

_USUAL = {
    "path": re.compile(r"(image|img|photo|picture|file)(file)?(name|path)?|(rel(ative)?|full)path"),
    "label": re.compile(
        r"(class|label|category)(name)?|labels|choice|result|verdict|status|quality|judge?ment"
        r"|defect(type|kind|class)"
    ),
    "mask": re.compile(r"mask(file)?(name|path)?"),
}
_ROLES = ("path", "label", "group", "part", "view", "split", "mask")


@dataclass(frozen=True)
class Rows:
    sheet: Sheet
    rows: list[tuple[int, dict[str, str]]]  # the line's number, and its cells by their role
    notes: tuple[str, ...]


def manifest_rows(path: Path, text: str, request: Request, needs_labels: bool) -> Rows:
    columns = request.source.columns or {}
    named: dict[str, str] = {role: label_key(name) for role, name in columns.items()}
    if request.source.label:
        named.setdefault("label", label_key(request.source.label))
    sheet, header = _header(path, text, named.get("path", "path"), needs_labels)
    names, lines = list(map(label_key, header[1])), list(sheet.below(header))
    places: dict[str, int] = {}
    for role in _ROLES:
        name = named.get(role, role)
        if names.count(name) > 1:
            raise sheet.error(header[0], f"the column '{name}' appears twice. Remove one.")
        if name in names and (role in named or name not in named.values()):
            places[role] = names.index(name)
        elif role in named:
            raise ConfigError(f"{path} has no column '{name}'. It has: {listed(header[1], 30)}.")
    notes = []
    for role in ("mask", "path", *["label"] * needs_labels):
        if role not in places:
            free = [place for place, name in enumerate(names) if place not in places.values()]
            found = _candidates(role, names, free, lines, request)
            if len(found) == 1:
                places[role] = found[0]
                notes.append(f"The column '{header[1][found[0]]}' gives each photo's {role}.")
            elif role != "mask":
                raise _unclear(path, role, header[1], found)
    rows = [{role: cells[place] for role, place in places.items()} for _, cells in lines]
    for role in {"part", "view"} & set(places):
        for row, spelt in zip(rows, one_spelling([row[role] for row in rows]), strict=True):
            row[role] = spelt
    numbers = [number for number, _ in lines]
    return Rows(sheet, list(zip(numbers, rows, strict=True)), tuple(notes))


def _is_usual(role: str, name: str) -> bool:
    return bool(_USUAL[role].fullmatch(re.sub(r"[ _-]", "", label_key(name))))


def _header(path: Path, text: str, path_name: str, needs_labels: bool) -> tuple[Sheet, Line]:
    def names_paths(cells: list[str]) -> bool:
        is_named = any(label_key(cell) == path_name or _is_usual("path", cell) for cell in cells)
        return is_named and len(cells) > needs_labels

    if found := find_header(path, text, names_paths):
        return found
    # In another language, the header is the row above the first that names a photo.
    if found := find_header(path, text, lambda cells: len(cells) > 1 and _has_photo(cells)):
        sheet, (first, cells) = found
        above = [line for line in sheet.head() if line[0] < first]
        if above and sum(map(bool, above[-1][1])) >= max(2, sum(map(bool, cells)) - 1):
            return sheet, above[-1]
    raise QcsvmError(
        f"{path} lists photos, but has no header with the columns 'path' and 'label'. "
        "Add that row at the top."
    )


def _has_photo(cells: list[str]) -> bool:
    return any(map(is_picture, cells))


def _candidates(
    role: str, names: list[str], free: list[int], lines: list[Line], request: Request
) -> list[int]:
    """The columns with a usual name; of several, or of all, those whose cells fit the role."""
    usual = [place for place in free if _is_usual(role, names[place])]
    if role == "mask" or (role == "label" and len(usual) == 1):
        return usual

    def fits(place: int) -> bool:
        values = {cells[place] for _, cells in lines}
        if role == "path":
            return _has_photo(list(values))
        is_good = request.is_good if request.source.good else means_good
        return any(is_good(value) for value in values if not is_picture(value))

    fitting = list(filter(fits, usual)) or list(filter(fits, free))
    if role == "path" and len(fitting) > 1:
        return [place for place in fitting if "path" in names[place]] or fitting
    return fitting or usual


def _unclear(path: Path, role: str, header: list[str], found: list[int]) -> ConfigError:
    seen = [header[place] for place in found] or [name for name in header if name]
    by_good = ", or name a good part's label with --good" if role == "label" and not found else ""
    return ConfigError(
        f"It is not clear which column of {path} gives each photo's {role}: {listed(seen, 30)}.\n"
        f"Call it '{role}', or set data.columns.{role} to its name{by_good}."
    )
