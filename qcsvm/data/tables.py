"""Reading labelled tables of numbers, from CSV files or from files in LIBSVM's sparse format."""

import io
import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import DenseOrSparse
from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.files import read_text
from qcsvm.core.labels import is_missing, label_key
from qcsvm.core.progress import Progress
from qcsvm.core.records import Stored
from qcsvm.core.size_limits import MAX_TABLE_COLUMNS, TABLE
from qcsvm.data.sheets import CsvSheet, Line, sheet_of

_LABEL_COLUMNS = ("label", "class", "target", "y")
_LIBSVM_LINE = re.compile(r"^[ \t]*([^\s:#;]+[ \t]+)?\d+:\S+([ \t]+\d+:\S+)*[ \t]*(#.*)?\r?$", re.M)
_IDENTIFIER = re.compile(r"(.*[ _-])?id|serial([ _-]?(number|no\.?))?")
_NUMERIC = re.compile(r"[+\-−]?[\d.,\s']*\d[\d.,\s']*([eE][+-]?\d+)?")
# 1,234 and 1.234 are each a thousand in one country and about one in another.
_EITHER_WAY = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


def looks_numeric(cell: str) -> bool:
    """Return whether a cell looks like a number, with any country's decimal and thousands marks."""
    return _NUMERIC.fullmatch(cell) is not None


class NumberReader:
    """Parses the numbers of a CSV sheet, all with the same decimal and thousands marks.

    Unless the decimal mark is given, it is inferred from the sheet. An ambiguous sheet is refused.
    """

    def __init__(self, sheet: CsvSheet, header: Line, decimal: Literal[".", ","] | None) -> None:
        self._sheet, self._names = sheet, header[1]
        self._decimal = decimal or self._evident_decimal(header)
        point, thousands = ("\\.", ",") if self._decimal == "." else (",", ".")
        self._spelt = re.compile(
            rf"[+-]?(\d{{1,3}}([{thousands}'\s]\d{{3}})+|\d*)({point}\d*)?([eE][+-]?\d+)?"
        )
        self._separators = re.compile(rf"[{thousands}'\s]")

    def _evident_decimal(self, header: Line) -> str:
        """Return the decimal mark that the first unambiguous number of the sheet uses."""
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
        """Return the number in a cell, or NaN if it holds none."""
        cell = cell.replace("−", "-")
        if not (looks_numeric(cell) and self._spelt.fullmatch(cell)):
            return math.nan
        return float(self._separators.sub("", cell).replace(",", "."))

    def label(self, cell: str) -> str:
        """Return a cell as a label. One that is a number is rewritten with a decimal point."""
        is_plain = cell.isalnum() or math.isnan(self._number(cell))
        return cell if is_plain else repr(self._number(cell))

    def row(self, line: int, cells: list[str], places: Sequence[int]) -> list[float]:
        """Return the numbers in a row's columns at `places`, and refuse a cell that holds none."""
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


class Columns(Stored):
    """The columns of the training table, which a model looks for in every new table.

    CSV columns are found by name, and those of LIBSVM files by number.
    """

    kind = "table"
    width: Annotated[int, Field(ge=1, le=MAX_TABLE_COLUMNS)]
    names: tuple[str, ...] = ()
    label: str | None = None
    decimal: Literal[".", ","] | None = None


@dataclass(frozen=True)
class Table:
    """The numbers of a table as (rows, columns), with each row's label, line number and group."""

    values: DenseOrSparse
    columns: Columns
    labels: list[str]  # empty strings where the file has none
    lines: Sequence[int]
    groups: list[str]


@lru_cache(maxsize=1024)
def plain_label(label: str) -> str:
    """Return a numeric label in one spelling, so that +1, 1 and 1.0 agree. Others are unchanged."""
    try:
        return f"{float(label):.15g}"
    except ValueError:
        return label


def read_table(
    path: Path,
    known: Columns | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: Literal[".", ","] | None = None,
) -> Table:
    """Read a CSV or LIBSVM file. With `known`, read the same columns as in an earlier table."""
    text = read_text(path, TABLE)
    if _is_libsvm(text):
        if known and known.names:
            raise QcsvmError(f"{path} is a LIBSVM file, but the training table was CSV.")
        return _read_libsvm(path, text, known)
    if known:
        label, decimal = known.label, known.decimal
    return _read_csv(path, text, known, label, ignore, decimal)


def descriptive_columns(path: Path) -> list[str]:
    """Return the names of a CSV table's columns that hold notes, dates or serial numbers."""
    text = read_text(path, TABLE)
    if _is_libsvm(text):
        return []
    sheet, header = _header(path, text)
    rows = [cells for _, cells in islice(sheet.below(header), 1000)]
    keys = list(map(label_key, header[1]))
    return [
        name
        for place, (name, key) in enumerate(zip(header[1], keys, strict=True))
        if key not in ("", "group", _usual_label(list(filter(None, keys))))
        and (_IDENTIFIER.fullmatch(key) or not any(looks_numeric(row[place]) for row in rows))
    ]


def _is_libsvm(text: str) -> bool:
    return bool(_LIBSVM_LINE.search("\n".join(text[:1_000_000].splitlines()[:20])))


def _usual_label(names: Sequence[str]) -> str:
    """Return the column that holds the labels by default: one with a usual name, or the last."""
    return next((name for name in _LABEL_COLUMNS if name in names), names[-1])


def _read_libsvm(path: Path, text: str, known: Columns | None) -> Table:
    # scikit-learn parses the features; it takes only numbers as labels.
    from sklearn.datasets import load_svmlight_file

    labels, lines, features = [], array("q"), io.BytesIO()
    with Progress(f"Reading {path.name}", text.count("\n") + 1, "row") as progress:
        for number, line in enumerate(progress.over(text.splitlines()), 1):
            if words := line.partition("#")[0].split(None, 1):
                label = "" if ":" in words[0] else words.pop(0)
                labels.append(plain_label(label))
                lines.append(number)
                features.write(f"0 {' '.join(words)}\n".encode())

    def parse(content: bytes) -> DenseOrSparse:
        # Index 0 is read too, so that a file's first column never shifts the others.
        values = load_svmlight_file(io.BytesIO(content), zero_based=True)[0]
        if not np.isfinite(values.data).all() or values.shape[1] > MAX_TABLE_COLUMNS:
            raise ValueError(f"values must be finite, and indices below {MAX_TABLE_COLUMNS:,}")
        return values

    try:
        values = parse(features.getvalue())
    except (ValueError, OverflowError):
        for number, content in zip(lines, features.getvalue().splitlines(), strict=True):
            try:
                parse(content)
            except (ValueError, OverflowError) as error:
                raise QcsvmError(f"{path}, line {number}: not LIBSVM's format: {error}") from None
        raise
    columns = known or Columns(width=values.shape[1])
    # A column that training never used has no weight in any model.
    values.resize(len(labels), columns.width)
    return Table(values, columns, labels, lines, [])


def _header(path: Path, text: str) -> tuple[CsvSheet, Line]:
    """Return a CSV table's sheet and its header row. A table without one gets numbered columns."""
    sheet = sheet_of(path, text)
    head = sheet.head()
    filled = [sum(map(bool, cells)) for _, cells in head]
    numbers = [sum(map(looks_numeric, cells)) for _, cells in head]
    # Titles and notes above the header fill few cells; the header is the first full row.
    usual = Counter(f for f, n in zip(filled, numbers, strict=True) if n).most_common(1)
    if not usual and sum(count > 1 for count in filled) == 1:
        raise QcsvmError(f"{path} has a header, but no rows below it. Add the photos or the data.")
    if not usual or max(filled) < 2:
        raise QcsvmError(f"{path} holds no table of numbers, in LIBSVM's format or as CSV.")
    start = next(row for row, count in enumerate(filled) if count >= max(2, 0.6 * usual[0][0]))
    number, cells = head[start]
    if numbers[start] < max([1, *numbers[start + 1 : start + 2]]):
        return sheet, (number, cells)
    width = max(position for position, cell in enumerate(cells, 1) if cell)
    is_numbered_header = width > 3 and cells[: width - 1] == list(map(str, range(width - 1)))
    if is_numbered_header:
        return sheet, (number, cells)
    return sheet, (number - 1, [f"column {position + 1}" for position in range(width)])


def _read_csv(
    path: Path,
    text: str,
    known: Columns | None,
    label: str | None,
    ignore: Sequence[str],
    decimal: Literal[".", ","] | None,
) -> Table:
    sheet, header = _header(path, text)
    # A column with no name is a data frame's index, or a spreadsheet's padding.
    names = [label_key(name) for name in header[1] if name]
    position = {label_key(name): place for place, name in enumerate(header[1]) if name}
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise sheet.error(header[0], f"the column '{repeated[0]}' appears twice. Rename one.")
    asked = [label_key(name) for name in ([label] if label else []) + list(ignore)]
    if known is None:
        if unknown := [name for name in asked if name not in position]:
            raise ConfigError(f"{path} has no column '{unknown[0]}'. It has: {listed(names, 30)}.")
        label = label_key(label or _usual_label(names))
        features = [name for name in names if name not in (label, "group", *asked)]
    else:
        features = list(known.names)
        if absent := [name for name in features if name not in position]:
            raise QcsvmError(f"{path} lacks the training table's columns {listed(absent)}.")
        if not known.names:
            raise QcsvmError(f"{path} is CSV, but the training table was a LIBSVM file.")
    if not features:
        raise QcsvmError(f"{path} has no column besides its label.")

    reader = NumberReader(sheet, header, decimal)
    places = [position[name] for name in features]
    texts = [name for name in (label, "group") if name in position]
    values, lines, labels, groups = array("d"), array("q"), [], []
    for number, cells in sheet.below(header):
        values.extend(reader.row(number, cells, places))
        lines.append(number)
        for name in texts:
            sheet.require_value(number, name, cells[position[name]])
        cell = cells[position[label]] if label in position else ""
        labels.append("" if is_missing(cell) else plain_label(reader.label(cell)))
        if "group" in position and label != "group":
            groups.append(label_key(cells[position["group"]]))
    if not lines:
        raise QcsvmError(f"{path} has no rows under its header.")
    columns = known or Columns(
        width=len(features), names=tuple(features), label=label, decimal=decimal
    )
    return Table(np.frombuffer(values).reshape(len(lines), -1), columns, labels, lines, groups)


def require_labels(path: Path, table: Table) -> None:
    """Raise an error that names the lines of a table that have no label, if there are any."""
    if unlabelled := [
        line for line, label in zip(table.lines, table.labels, strict=True) if not label
    ]:
        raise QcsvmError(
            f"{path} has no label in line {listed(unlabelled)}. Label each row, or delete it."
        )
