"""What the audit found, and its wording."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# A note only informs, and `distrust` makes a run's figures untrustworthy.
Severity = Literal["note", "warning", "distrust"]


@dataclass(frozen=True)
class Finding:
    check: str
    message: str
    # Each inner list is one case: a file, or files that belong together.
    files: list[list[str]] = field(default_factory=list)
    severity: Severity = "warning"


def distrust_of(findings: Sequence[Finding]) -> list[str]:
    return [finding.message for finding in findings if finding.severity == "distrust"]


def case_words(files: Sequence[str], most: int | None, data: Path) -> str:
    """With paths relative to the data's folder, or to that of its manifest."""
    root = os.path.join(data if data.is_dir() else data.parent, "")
    shown = [file.removeprefix(root) for file in files[:most]]
    words, rest = " = ".join(shown), len(files) - len(shown)
    return f"{words} and {rest:,} more" if rest else words


def finding_lines(findings: Sequence[Finding], data: Path, most: int | None) -> Iterator[str]:
    """Warnings first, each with up to `most` cases. Notes list their files only in full."""
    for finding in sorted(findings, key=lambda finding: finding.severity == "note"):
        is_note = finding.severity == "note"
        yield f"- Note: {finding.message}" if is_note else f"- {finding.message}"
        if most is None or not is_note:
            shown = finding.files[:most]
            yield from (f"    {case_words(case, most, data)}" for case in shown)
            if len(shown) < len(finding.files):
                yield f"    and {len(finding.files) - len(shown):,} more"
