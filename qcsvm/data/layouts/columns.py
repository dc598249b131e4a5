"""Finding a manifest's header, and which of its columns give the path, the label and the rest."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.labels import DEFECTIVE, label_key, unify_spellings
from qcsvm.data.folders import is_picture, path_in
from qcsvm.data.layouts.label_studio import holds_marks
from qcsvm.data.layouts.listing import LayoutRequest
from qcsvm.data.layouts.marks import Annotation, label_of
from qcsvm.data.layouts.words import hints_at_defect, means_good, means_unlabelled
from qcsvm.data.sheets import CsvSheet, Line, find_header, sheet_of
from qcsvm.data.tables import plain_label

# A column's role is what it says about each photo.
_ROLES = ("path", "label", "group", "part", "view", "split", "mask", "annotation_id")

ROBOFLOW_FILE = "_classes.csv"
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_USUAL_NAMES = {
    "path": re.compile(
        r"(image|img|photo|picture|file)(file)?(name|path)?|(rel(ative)?|full)?path"
    ),
    "label": re.compile(
        r"(class|label|category)(name)?|labels|choice|result|verdict|status|quality|judge?ment"
        r"|defect(type|kind|class)"
    ),
    "mask": re.compile(r"mask(file)?(name|path)?"),
}


@dataclass(frozen=True)
class ManifestRows:
    """The cells of a manifest below its header, by the role of their column, such as `path`."""

    sheet: CsvSheet
    numbers: list[int]  # the line number of each row
    cells: dict[str, list[str]]  # a column for each role that the sheet has
    notes: tuple[str, ...]

    def column(self, role: str) -> list[str]:
        """Return the cells of the column with this role, or empty ones if it is absent."""
        return self.cells.get(role) or [""] * len(self.numbers)


def manifest_rows(
    path: Path, text: str, request: LayoutRequest, needs_labels: bool
) -> ManifestRows:
    """Read a manifest's CSV text, and work out the role of each of its columns.

    Columns are found by the names in the config, by their usual names, or by what their cells hold.
    """
    columns = request.source.columns or {}
    named: dict[str, str] = {role: label_key(name) for role, name in columns.items()}
    if request.source.label:
        named.setdefault("label", label_key(request.source.label))
    sheet, header = _header(path, text)
    names, lines = header[1], list(sheet.below(header))
    # In Roboflow's file, every column after the first is a class, whatever it is called.
    is_roboflow = path.name.lower() == ROBOFLOW_FILE and label_key(names[0]) == "filename"
    places = {"path": 0} if is_roboflow else _named_places(sheet, header, named)
    if "label" not in named and (regions := _regions_beside_choice(names, lines)) is not None:
        places |= {"label": names.index("choice"), "mask": regions}
    notes, flagged = [], None
    for role in ("mask", "path", "label") if needs_labels else ("mask", "path"):
        if role in places:
            continue
        free = {place: name for place, name in enumerate(names) if place not in places.values()}
        found = [] if is_roboflow else _candidates(role, free, lines, request)
        if len(found) == 1:
            places[role] = found[0]
            notes.append(f"The column '{names[found[0]]}' gives each photo's {role}.")
        elif role == "label" and not found:
            flagged = _labels_from_flags(sheet, free, lines, request)
            notes.append("The labels are the names of the columns that hold a 1.")
        if not (role in places or flagged or role == "mask"):
            raise _unclear(path, role, [names[place] for place in found or free], bool(found))
    cells = {role: [line[1][place] for line in lines] for role, place in places.items()}
    numbers = [number for number, _ in lines]
    for role in cells if needs_labels else cells.keys() - {"label"}:
        _require_values(sheet, names[places[role]], role, numbers, cells[role])
    for role in cells.keys() & {"part", "view"}:
        cells[role] = unify_spellings([normalize("NFKC", cell) for cell in cells[role]])
    if flagged:
        cells["label"] = flagged
    return ManifestRows(sheet, numbers, cells, tuple(notes))


def _require_values(
    sheet: CsvSheet, name: str, role: str, lines: list[int], cells: list[str]
) -> None:
    """Refuse a column in which a formula has failed, so that the cell is not taken for empty."""
    hides_errors = sheet.path.suffix.lower() == ".xls" and role in ("part", "group", "split")
    hides_errors = hides_errors and any(cells)
    for number, cell in zip(lines, cells, strict=True):
        sheet.require_value(number, name, cell)
        if hides_errors and not cell:
            raise sheet.error(
                number,
                f"the column '{name}' is empty or holds an error, and an .xls file does not tell "
                "which. Save it as .xlsx.",
            )


def _named_places(sheet: CsvSheet, header: Line, named: dict[str, str]) -> dict[str, int]:
    """Return the index of each column that is called by its role, or as the config names it."""
    keys, places = list(map(label_key, header[1])), {}
    keys = ["annotation_id" if _bare(key) == "annotationid" else key for key in keys]
    for role in _ROLES:
        name = named.get(role, role)
        if keys.count(name) > 1:
            raise sheet.error(header[0], f"the column '{name}' appears twice. Remove one.")
        if name in keys and (role in named or name not in named.values()):
            places[role] = keys.index(name)
        elif role in named:
            raise ConfigError(
                f"{sheet.path} has no column '{name}'. It has: {listed(header[1], 30)}."
            )
    return places


def _regions_beside_choice(names: list[str], lines: list[Line]) -> int | None:
    """Return the index of the `label` column if it holds boxes, and `choice` holds the labels.

    Label Studio exports its columns under those names. For any other sheet, return None.
    """
    if not {"choice", "label"} <= set(names):
        return None
    place = names.index("label")
    return place if any(holds_marks(cells[place]) for _, cells in lines) else None


def _is_usual(role: str, name: str) -> bool:
    return bool(_USUAL_NAMES[role].fullmatch(_bare(name)))


def _bare(name: str) -> str:
    return re.sub(r"[ _-]", "", label_key(name))


def _header(path: Path, text: str) -> tuple[CsvSheet, Line]:
    """Return a manifest's sheet and its header row."""
    if found := find_header(path, text, lambda row: {"path", "label"} <= set(map(label_key, row))):
        return found
    # Otherwise the header lies above the first photo. Prefer a row with a usual name for the path.
    sheet = sheet_of(path, text)
    head = sheet.head()
    first = next((row for row, (_, cells) in enumerate(head) if _has_photo(cells)), 0)
    least = sum(map(bool, head[first][1])) / 2 if head else 0
    above = [line for line in head[:first] if sum(map(bool, line[1])) > least]
    usual = [line for line in above if any(_is_usual("path", cell) for cell in line[1])]
    if above:
        return sheet, (usual or above)[-1]
    raise QcsvmError(
        f"{path} lists photos, but has no header with the columns 'path' and 'label'. "
        "Add that row at the top."
    )


def _has_photo(cells: Iterable[str]) -> bool:
    return any(is_picture(path_in(cell)) for cell in cells)


def _candidates(
    role: str, free: dict[int, str], lines: list[Line], request: LayoutRequest
) -> list[int]:
    """Return the indices of the unassigned columns that may have this role.

    Columns with a usual name for the role are preferred, and their cells must fit it.
    """
    usual = [place for place, name in free.items() if _is_usual(role, name)]
    if role == "label" and len(usual) == 1:
        return usual

    def fits(place: int) -> bool:
        values = {cells[place] for _, cells in lines}
        if role != "label":
            return _has_photo(values)
        is_good = request.is_good if request.source.good else means_good
        return any(holds_marks(cell) or (is_good(cell) and not is_picture(cell)) for cell in values)

    fitting = list(filter(fits, usual))
    if role == "mask":
        return fitting
    fitting = fitting or list(filter(fits, free))
    if role == "path" and len(fitting) > 1:
        return [place for place in fitting if "path" in label_key(free[place])] or fitting
    return fitting or usual


def _unclear(path: Path, role: str, seen: list[str], several: bool) -> ConfigError:
    by_good = ", or name a good part's label with --good" if role == "label" and not several else ""
    return ConfigError(
        f"It is not clear which column of {path} gives each photo's {role}"
        f"{f' ({listed(filter(None, seen), 30)})' if any(seen) else ''}.\n"
        f"Call it '{role}', or set data.columns.{role} to its name{by_good}."
    )


def _labels_from_flags(
    sheet: CsvSheet, names: dict[int, str], lines: list[Line], request: LayoutRequest
) -> list[str] | None:
    """Return each row's label from one-hot columns of 0 and 1, or None if there are no such.

    `names` are the unassigned columns, by their index. A label is the name of a column with a 1.
    """
    flags = {
        place: name
        for place, name in names.items()
        if name and 2 * sum(_flag(cells[place]) is not None for _, cells in lines) >= len(lines)
    }
    good = [name for name in flags.values() if request.is_good(name) or means_good(name)]
    if sheet.path.name.lower() != ROBOFLOW_FILE:
        # In other sheets a 0/1 column may mean anything, so each photo must have exactly one 1.
        counts = {sum(bool(_flag(cells[place])) for place in flags) for _, cells in lines}
        is_single = len(flags) == 1 and (good or any(map(hints_at_defect, flags.values())))
        if not (is_single or (good and counts == {1})):
            return None
    if not flags:
        return None

    def label(number: int, cells: list[str]) -> str:
        if odd := [place for place in flags if _flag(cells[place]) is None]:
            raise sheet.error(
                number, f"the column '{flags[odd[0]]}' holds {cells[odd[0]]!r}. Write 0 or 1."
            )
        kinds = [name for place, name in flags.items() if _flag(cells[place])]
        if kinds and all(map(means_unlabelled, kinds)):
            return kinds[0]
        if good and not kinds:
            return DEFECTIVE if len(flags) == 1 else "unlabelled"
        return label_of([Annotation(kind) for kind in kinds], request)

    return [label(*line) for line in lines]


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(plain_label(label_key(cell).replace(",", ".")))
