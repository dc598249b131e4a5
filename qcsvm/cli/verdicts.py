"""Printing a line for each verdict."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from qcsvm.core.files import csv_line

_COLUMNS = ("score", "verdict", "reason")
_DETAILS = ("x", "y", "boxes", "kind", "probability", "defect_share", "reason_code", "product")
_NESTED = ("sizes", "pose", "regions")


class VerdictPrinter:
    """JSON holds the details that a row has; CSV holds them on request, in fixed columns."""

    def __init__(
        self, output_format: str, key: str = "path", details: bool = False, more: Sequence[str] = ()
    ) -> None:
        self._is_csv = output_format == "csv"
        further = (*_DETAILS, *_NESTED) if details or not self._is_csv else ()
        self._columns = (key, *_COLUMNS, *further, *more)
        self.errors = 0
        if self._is_csv:
            print(csv_line(self._columns), flush=True)

    def print(self, row: dict[str, Any]) -> None:
        self.errors += row["verdict"] == "error"
        if self._is_csv:
            row = row | {x: json.dumps(row[x]) if row.get(x) else None for x in ("boxes", *_NESTED)}
            line = csv_line(map(row.get, self._columns))
        else:
            line = json.dumps({column: row[column] for column in self._columns if column in row})
        sys.stdout.write(f"{line}\n")
