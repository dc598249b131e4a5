"""Roboflow's `_classes.csv`, and its like: a column of 0 and 1 for each class."""

from qcsvm.data.labels import DEFECTIVE
from qcsvm.data.layouts.listing import Request
from qcsvm.data.layouts.marks import Mark, label_of
from qcsvm.data.layouts.words import hints_at_defect, means_good, means_unlabelled
from qcsvm.data.sheets import Line

FILE_NAME = "_classes.csv"


def labels_from_flags(
    names: dict[int, str], lines: list[Line], request: Request, is_roboflow: bool
) -> list[str] | None:
    """`names` are the free columns, by their place. None where they are not such flags."""
    flags = {
        place: name
        for place, name in names.items()
        if name and all(cells[place] in ("0", "1") for _, cells in lines)
    }
    good = [name for name in flags.values() if request.is_good(name) or means_good(name)]
    if is_roboflow and len(flags) < sum(map(bool, names.values())):
        return None
    if not (flags and (is_roboflow or good or any(map(hints_at_defect, flags.values())))):
        return None

    def label(cells: list[str]) -> str:
        kinds = [name for place, name in flags.items() if cells[place] == "1"]
        if kinds and all(map(means_unlabelled, kinds)):
            return kinds[0]
        if good and not kinds:
            return DEFECTIVE if len(flags) == 1 else "unlabelled"
        return label_of([Mark(kind) for kind in kinds], request)

    return [label(cells) for _, cells in lines]
