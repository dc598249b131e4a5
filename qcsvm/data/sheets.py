"""CSV as spreadsheets save it: any common delimiter, titles above the header, blank rows."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from qcsvm.core.errors import QcsvmError

DELIMITERS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_CHARACTERS = 4_000_000
_HEAD_ROWS = 40
_SAMPLE_CHARACTERS = 8_000

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    path: Path
    text: str
    delimiter: str

    def lines(self) -> Iterator[Line]:
        """The line number and the stripped cells of each row that is not blank."""
        stream = io.StringIO(self.text, newline="")
        reader = csv.reader(stream, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.error(reader.line_num, f"{error}. Is a quote left open?") from None

    def head(self) -> list[Line]:
        start = Sheet(self.path, self.text[:_HEAD_CHARACTERS], self.delimiter)
        return list(islice(start.lines(), _HEAD_ROWS))

    def below(self, header: Line) -> Iterator[Line]:
        """The rows under a header, each padded to its width. Repeats of the header are skipped."""
        header_number, names = header
        for number, cells in self.lines():
            if number <= header_number or cells == names:
                continue
            if any(cells[len(names) :]):
                raise self.error(
                    number,
                    f"it has {len(cells)} cells, but the header has {len(names)}. "
                    f"Put quotes around a value that contains {self.delimiter!r}.",
                )
            yield number, cells + [""] * (len(names) - len(cells))

    def error(self, line: int, message: str) -> QcsvmError:
        return QcsvmError(f"{self.path}, line {line}: {message}")


def sheet_of(path: Path, text: str) -> Sheet:
    """With the delimiter that makes its first rows most regular."""
    lines = text[:_HEAD_CHARACTERS].splitlines()[:_HEAD_ROWS]
    # The detector takes a minute for a megabyte, and two rows of a wide table tell enough.
    while len(lines) > 3 and sum(map(len, lines[:-2])) > _SAMPLE_CHARACTERS:
        lines.pop()
    sample = "\n".join(lines)
    marks = [mark for mark in DELIMITERS if mark in sample]
    if len(marks) > 1:
        from clevercsv import Detector

        dialect = Detector().detect(sample, delimiters=marks)
        marks = [dialect.delimiter] if dialect and dialect.delimiter else marks
    return Sheet(path, text, marks[0] if marks else ",")


def find_header(
    path: Path, text: str, is_header: Callable[[list[str]], bool]
) -> tuple[Sheet, Line] | None:
    """The first row, under any delimiter, that passes the test."""
    for delimiter in DELIMITERS:
        if delimiter in text[:_HEAD_CHARACTERS]:
            sheet = Sheet(path, text, delimiter)
            for line in sheet.head():
                if is_header(line[1]):
                    return sheet, line
    return None


def workbook_texts(path: Path) -> dict[str, str]:
    """Each visible sheet as CSV, by its name. A row keeps its number."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    texts = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = book.get_sheet_by_name(about.name)
                rows = [list(map(_as_typed, row)) for row in sheet.to_python(skip_empty_area=False)]
                # A part or a lot is often written once, in a cell merged down its rows.
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                text = io.StringIO()
                csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
                texts[about.name] = text.getvalue()
    except CalamineError as error:
        raise QcsvmError(f"{path} cannot be read as a workbook: {error}. Save it again.") from None
    return texts


def _as_typed(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)
