"""Filling in what run folders of format versions 1 and 2 did not record."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from qcsvm.core.errors import QcsvmError
from qcsvm.core.labels import GOOD
from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.data.catalogue import Naming, PhotoRecord
from qcsvm.data.layouts import read_catalogue
from qcsvm.data.source import DataSource

VERSION_1_CAUTION = (
    "is of format version 1, which recorded neither copies of one part nor all of the guard's "
    "answers. A new run, or `evaluate`, counts both."
)

_CODE_OF_VERDICT: dict[str, ReasonCode] = {
    Verdict.DEFECTIVE: ReasonCode.HIGH_SCORE,
    Verdict.ERROR: ReasonCode.NO_SCORE,
}


def with_severity(finding: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an audit finding with a severity, which version 1 did not store."""
    return {"severity": "distrust" if finding["check"] == "shortcut" else "warning"} | finding


def upgraded_row(row: dict[str, str], version: int) -> dict[str, str]:
    """Return a row of scores with the reason code and the guard's objections that it may lack."""
    if version > 2:
        return row
    code = _reason_code(row)
    row = row | {"reason_code": code}
    if version == 1 and code.is_unusable:
        # Where the guard's answer is not known, this takes the worse one for the escape rate.
        was_passing = f"the {GOOD} training" in row.get("reason", "")
        row["unusable_if_passing"] = row["score"] if was_passing else ""
        row["unusable_if_failing"] = row["score"]
    return row


def _reason_code(row: Mapping[str, str]) -> ReasonCode:
    """Infer a row's reason code from its verdict, and from its flag or its reason in words."""
    if row["verdict"] != Verdict.REVIEW:
        return _CODE_OF_VERDICT.get(row["verdict"], ReasonCode.NONE)
    is_unlike = row.get("reason", "").startswith("unlike")
    is_unusable = row["unusable"].casefold() == "true" if "unusable" in row else is_unlike
    return ReasonCode.UNLIKE_TRAINING if is_unusable else ReasonCode.UNCERTAIN


def parts_of_version_1(paths: Sequence[str], source: DataSource, is_of_photos: bool) -> list[str]:
    """Work out each example's part from the run's config, and from its data if still there."""
    records: dict[str, PhotoRecord] = {}
    for folder in filter(None, [source.path, source.test]) if is_of_photos else ():
        with suppress(QcsvmError, OSError):
            catalogue = read_catalogue(source.model_copy(update={"path": folder}), False)
            records |= {photo.path: photo for photo in catalogue.photos} if catalogue else {}

    def part_of(path: str) -> str:
        name = path.replace(os.sep, "/").removeprefix(f"{source.path.as_posix()}/")
        photo = Naming.of(source).named(records.get(path) or PhotoRecord(path, name, ""))
        return photo.part or photo.group or photo.pattern_group or path

    return [part_of(path) for path in paths]
