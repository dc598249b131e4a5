"""CSV as spreadsheets save it: any common delimiter, titles above the header, blank rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import Progress

# Of two that fit alike, the comma is the one that may also be a decimal mark.
_DELIMITERS = "\t;|,"
_HEAD_ROWS = 40
_TEXT_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
# Such as #N/A, #REF! and #DIV/0!, also in other languages, and LibreOffice's Err:502.
_ERROR_VALUE = re.compile(r"#(N/[AD]|N[VB]|[¡¿]?[^\W\d_]{3,}(/0)?[!?])|Err:\d{3}")

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    path: Path
    text: str
    delimiter: str

    def lines(self) -> Iterator[Line]:
        """The line number and the stripped cells of each row that is not blank."""
        lines = (found[0] for found in _TEXT_LINE.finditer(self.text))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.error(reader.line_num, f"{error}. Is a quote left open?") from None

    def head(self) -> list[Line]:
        return list(islice(self.lines(), _HEAD_ROWS))

    def below(self, header: Line) -> Iterator[Line]:
        """The rows under a header, each padded to its width. Repeats of the header are skipped."""
        header_number, names = header
        with Progress(f"Reading {self.path.name}", self.text.count("\n") + 1, "row") as progress:
            for number, cells in progress.over(self.lines()):
                if number <= header_number or cells == names:
                    continue
                if any(cells[len(names) :]):
                    raise self.error(
                        number,
                        f"it has {len(cells)} cells, but the header has {len(names)}. "
                        f"Put quotes around a value that contains {self.delimiter!r}.",
                    )
                yield number, cells + [""] * (len(names) - len(cells))

    def require_value(self, line: int, column: str, cell: str) -> None:
        """Refuses the error that a formula left in a cell."""
        if _ERROR_VALUE.fullmatch(cell):
            raise self.error(line, f"the column '{column}' holds the error {cell}. Mend the cell.")

    def error(self, line: int, message: str) -> QcsvmError:
        return QcsvmError(f"{self.path}, line {line}: {message}")


def sheet_of(
    path: Path, text: str, is_header: Callable[[list[str]], bool] = lambda _: False
) -> Sheet:
    """With the delimiter that gives such a header, or else the most rows of one width."""

    def fit(sheet: Sheet) -> tuple[bool, int]:
        rows = []
        with suppress(QcsvmError):  # the wrong delimiter can make a cell too long
            rows = [cells for _, cells in sheet.head() if len(cells) > 1]
        return any(map(is_header, rows)), max(Counter(map(len, rows)).values(), default=0)

    return max((Sheet(path, text, delimiter) for delimiter in _DELIMITERS), key=fit)


def find_header(
    path: Path, text: str, is_header: Callable[[list[str]], bool]
) -> tuple[Sheet, Line] | None:
    """The sheet, and its first row that passes the test."""
    sheet = sheet_of(path, text, is_header)
    return next(((sheet, line) for line in sheet.head() if is_header(line[1])), None)
