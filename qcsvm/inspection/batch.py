"""Judging the files and folders that a user names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from qcsvm.base.arrays import slices
from qcsvm.base.errors import QcsvmError
from qcsvm.base.files import read_text
from qcsvm.base.progress import log
from qcsvm.data.layouts.folders import photos_below
from qcsvm.data.rows import Rows
from qcsvm.data.tables import Columns, Table, read_table
from qcsvm.inspection.inspector import Detail, inspect_stream, judge_rows
from qcsvm.model.file import ModelFile

Judged = Iterator[tuple[str, Detail]]
_ROWS_A_BATCH = 4096


def judge_table(stored: ModelFile, path: Path, table: Table) -> Judged:
    for part in slices(len(table.lines), _ROWS_A_BATCH):
        details = judge_rows(stored, Rows(table.values).take(part))
        yield from zip((f"{path}:{line}" for line in table.lines[part]), details, strict=True)


def judge_paths(stored: ModelFile, paths: Sequence[str], include: str | None, jobs: int) -> Judged:
    """Whatever cannot be read, an empty folder too, gets the verdict `error`."""
    reader = stored.model.reader
    if isinstance(reader, Columns):
        for path in map(Path, paths):
            try:
                yield from judge_table(stored, path, read_table(path, read_text(path), reader))
            except (QcsvmError, OSError) as error:
                yield str(path), Detail.of_failure(" ".join(str(error).split()))
        return
    failures: list[tuple[str, Detail]] = []

    def photos() -> Iterator[str]:
        for path in paths:
            if not os.path.isdir(path):
                yield path
                continue
            unlisted: list[OSError] = []
            found = 0
            for _, entry in photos_below(Path(path), include, on_error=unlisted.append):
                found += 1
                yield entry
            for error in unlisted:
                failures.append(
                    (error.filename, Detail.of_failure(f"cannot be listed: {error.strerror}"))
                )
            if not (found or unlisted):
                matching = f" that match {include}" if include else ""
                failures.append((path, Detail.of_failure(f"the folder holds no photos{matching}")))

    yield from with_notes_logged(inspect_stream(stored, photos(), jobs), set())
    yield from failures


def with_notes_logged(results: Iterable[tuple[str, Detail]], seen: set[str]) -> Judged:
    for path, detail in results:
        if detail.note and detail.note not in seen:
            seen.add(detail.note)
            log.warning("%s %s. This is said once.", path, detail.note)
        yield path, detail
