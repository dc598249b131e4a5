"""The sheets of an Excel or OpenDocument workbook, as CSV."""

import csv
import io
import re
import zipfile
import zlib
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import require_within
from qcsvm.core.size_limits import MAX_WORKBOOK_CELLS, WORKBOOK

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*>')
_EXCEL_ERROR = re.compile(rb'(<(?:\w+:)?c [^>]*?)t="e"')
_OPEN_DOCUMENT_ERROR = re.compile(
    rb'(?: office:(?:string-)?value(?:-type)?="[^"]*")+ calcext:value-type="error"'
)


def workbook_texts(path: Path) -> dict[str, str]:
    """Each visible sheet as CSV, by its name. A row keeps its number."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    # calamine does not know the merged cells of an OpenDocument sheet.
    texts, knows_merged = {}, path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_filelike(_with_errors_as_text(path)) as book:
            for about in book.sheets_metadata:
                if about.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=knows_merged)
                _require_few_cells(path, *(sheet.end or (0, 0)))
                rows = [list(map(_as_typed, row)) for row in sheet.to_python(skip_empty_area=False)]
                # A part or a lot is often written once, in a cell merged down its rows.
                merged = sheet.merged_cell_ranges if knows_merged else None
                for (top, left), (bottom, _) in merged or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                text = io.StringIO()
                csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
                texts[about.name] = text.getvalue()
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise QcsvmError(f"{path} cannot be read as a workbook: {error}. Save it again.") from None
    return texts


def _with_errors_as_text(path: Path) -> io.BytesIO:
    """The workbook with `#REF!` and its like marked as text. calamine reads an error as empty."""
    if not zipfile.is_zipfile(path):
        require_within(path, WORKBOOK)
        return io.BytesIO(path.read_bytes())
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        members = [each for each in old.infolist() if "media/" not in each.filename]
        require_within(path, WORKBOOK, sum(each.file_size for each in members))
        for member in members:
            content = old.read(member)
            _require_few_cells(path, *_extent(content))
            content = _EXCEL_ERROR.sub(rb'\1t="str"', content)
            content = _OPEN_DOCUMENT_ERROR.sub(b' office:value-type="string"', content)
            new.writestr(member.filename, content)
    copy.seek(0)
    return copy


def _extent(sheet: bytes) -> tuple[int, int]:
    """Rows and columns up to the last filled cell. calamine sets memory aside for all of them."""
    letters, rows = {b"A"}, b"0"
    for cell in _FILLED_CELL.finditer(sheet):
        letters.add(cell[1])
        rows = cell[2]
    last = max(letters, key=lambda name: (len(name), name))
    return int(rows), sum((letter - 64) * 26**place for place, letter in enumerate(last[::-1]))


def _require_few_cells(path: Path, rows: int, columns: int) -> None:
    if rows * columns > MAX_WORKBOOK_CELLS:
        raise QcsvmError(
            f"{path} is above the limit of {MAX_WORKBOOK_CELLS:,} cells for a sheet. Delete any "
            "stray cell far from the list, or save the sheet as CSV."
        )


def _as_typed(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)
