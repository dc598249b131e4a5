"""CSV as spreadsheets save it: any common delimiter, titles above the header, blank rows."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from qcsvm.base.errors import QcsvmError

DELIMITERS = ",;\t|"
_HEAD_CHARACTERS = 4_000_000
_HEAD_ROWS = 40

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
