"""Roboflow's `_classes.csv`, and its like: a column of 0 and 1 for each class."""

from qcsvm.data.labels import DEFECTIVE, label_key
from qcsvm.data.layouts.listing import Request
from qcsvm.data.layouts.marks import Mark, label_of
from qcsvm.data.layouts.words import hints_at_defect, means_good, means_unlabelled
from qcsvm.data.sheets import Line, Sheet
from qcsvm.data.tables import plain_label

FILE_NAME = "_classes.csv"
_FLAGS = {"0": False, "1": True, "false": False, "true": True}


def labels_from_flags(
    sheet: Sheet, names: dict[int, str], lines: list[Line], request: Request
) -> list[str] | None:
    """`names` are the free columns, by their place. None where they are not such flags."""
    flags = {
        place: name
        for place, name in names.items()
        if name and 2 * sum(_flag(cells[place]) is not None for _, cells in lines) >= len(lines)
    }
    good = [name for name in flags.values() if request.is_good(name) or means_good(name)]
    if sheet.path.name.lower() != FILE_NAME:
        # Elsewhere such a column may as well tell the shift, so a photo must have exactly one 1.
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
        return label_of([Mark(kind) for kind in kinds], request)

    return [label(*line) for line in lines]


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(plain_label(label_key(cell).replace(",", ".")))
