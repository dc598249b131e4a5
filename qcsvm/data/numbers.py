"""Numbers in a sheet, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from qcsvm.data.labels import is_missing
from qcsvm.data.sheets import Line, Sheet

_NUMERIC = re.compile(r"[+\-−]?[\d.,\s']*\d[\d.,\s']*([eE][+-]?\d+)?")
# 1,234 and 1.234 are each a thousand in one country and about one in another.
_EITHER_WAY = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


def looks_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


class NumberReader:
    """Reads all numbers of a sheet by one convention, which the sheet itself must make plain."""

    def __init__(self, sheet: Sheet, header: Line, decimal: Literal[".", ","] | None) -> None:
        self._sheet, self._names = sheet, header[1]
        self._decimal = decimal or self._evident_decimal(header)
        point, thousands = ("\\.", ",") if self._decimal == "." else (",", ".")
        self._spelt = re.compile(
            rf"[+-]?(\d{{1,3}}([{thousands}'\s]\d{{3}})+|\d*)({point}\d*)?([eE][+-]?\d+)?"
        )
        self._separators = re.compile(rf"[{thousands}'\s]")

    def _evident_decimal(self, header: Line) -> str:
        if self._sheet.delimiter == "," and '"' not in self._sheet.text:
            return "."
        doubtful = None
        for number, cells in self._sheet.below(header):
            for cell in filter(looks_numeric, cells):
                marks = [mark for mark in cell if mark in ".,"]
                if _EITHER_WAY.fullmatch(cell):
                    if marks == [","] or self._sheet.delimiter == ";":
                        doubtful = doubtful or (number, cell)
                elif marks and marks.count(marks[-1]) == 1:
                    return marks[-1]
        if doubtful:
            raise self._sheet.error(
                doubtful[0],
                f"{doubtful[1]} could be a decimal or a thousands separator. "
                "Set data.decimal to '.' or ','.",
            )
        return "."

    def _number(self, cell: str) -> float:
        """The value, or NaN where the cell holds none."""
        cell = cell.replace("−", "-")
        if not (looks_numeric(cell) and self._spelt.fullmatch(cell)):
            return math.nan
        return float(self._separators.sub("", cell).replace(",", "."))

    def label(self, cell: str) -> str:
        is_plain = cell.isalnum() or math.isnan(self._number(cell))
        return cell if is_plain else repr(self._number(cell))

    def row(self, line: int, cells: list[str], places: Sequence[int]) -> list[float]:
        if self._decimal == ".":
            try:
                values = [float(cells[place]) for place in places]
                if math.isfinite(sum(values)):
                    return values
            except ValueError:
                pass
        values = [self._number(cells[place]) for place in places]
        for place, value in zip(places, values, strict=True):
            if not math.isfinite(value):
                cell = cells[place]
                cause = "has no value" if is_missing(cell) else f"holds {cell!r}, not a number"
                raise self._sheet.error(
                    line,
                    f"the column '{self._names[place]}' {cause}. Mend the cell, name the column "
                    "in data.label if it holds the labels, or list it in data.ignore.",
                )
        return values
