"""Printing a line for each verdict."""

import json
import sys
from typing import Any

from qcsvm.base.files import csv_line

_COLUMNS = ("path", "score", "verdict", "reason")


class VerdictPrinter:
    def __init__(self, output_format: str) -> None:
        self._is_csv = output_format == "csv"
        self.errors = 0
        if self._is_csv:
            print(csv_line(_COLUMNS), flush=True)

    def print(self, row: dict[str, Any]) -> None:
        self.errors += row["verdict"] == "error"
        shown = {column: row[column] for column in _COLUMNS}
        sys.stdout.write(f"{csv_line(shown.values()) if self._is_csv else json.dumps(shown)}\n")
