"""Reading text, writing atomically, and CSV that is safe to open in a spreadsheet."""

import csv
import hashlib
import io
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import fsync
from pathlib import Path
from typing import BinaryIO

from qcsvm.core.errors import QcsvmError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def read_text(path: Path) -> str:
    """The text of a file that an editor or a spreadsheet saved."""
    from charset_normalizer import from_path

    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise QcsvmError(f"{path} is a workbook. Save its sheet as CSV.")
    matches = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    # The library's own favourite for a short file of UTF-8 can be Windows-1252.
    match = min(matches, key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    if match is None:
        raise QcsvmError(f"{path} is not a text file. Save it as UTF-8.")
    return str(match)


def file_sha256(path: str | Path) -> str:
    """Empty where the file cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return ""


@contextmanager
def atomic_file(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole."""
    partial = path.parent / f".qcsvm-{secrets.token_hex(6)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise QcsvmError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def printable(text: str) -> str:
    """Text that can be encoded, also where a file's name was not valid Unicode."""
    return text.encode("utf-8", "backslashreplace").decode()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, str):
        is_formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
        return printable(f"'{value}" if is_formula else value)
    return value


def as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a text from running as a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def csv_line(cells: Iterable[object]) -> str:
    """One record without its line end. Text that would run as a formula gets an apostrophe."""
    line = io.StringIO()
    csv.writer(line).writerow([_cell(cell) for cell in cells])
    return line.getvalue().removesuffix("\r\n")


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    return "".join(f"{csv_line(row)}\n" for part in ([header], rows) for row in part).encode()
