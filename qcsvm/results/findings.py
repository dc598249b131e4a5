"""The findings of the audit, and how they are printed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from qcsvm.core.records import fingerprint
from qcsvm.data.folders import data_folder

# A `note` only informs, a `warning` asks for a look, and `distrust` means that the reported error
# rates cannot be relied on.
Severity = Literal["note", "warning", "distrust"]
# The finding of this check is said before anything else.
FEW_GOOD_PARTS = "few_good_parts"


@dataclass(frozen=True)
class Finding:
    """A problem that the audit found in the data or in a run, with the files concerned."""

    check: str  # the name of the check that found it, such as `near_copies`
    message: str
    # Each inner list is one case: a file, or files that belong together.
    files: list[list[str]] = field(default_factory=list)
    severity: Severity = "warning"
    id: str = ""  # A finding that distrusts the figures has this name, by which it can be waived.
    waiver: str = ""  # This is the user's reason why the finding does no harm, if it was waived.

    @property
    def words(self) -> str:
        """The message, followed by the reason for waiving the finding if there is one."""
        return f"{self.message} Waived by the user: {self.waiver}" if self.waiver else self.message


def with_waivers(findings: Sequence[Finding], waivers: Mapping[str, str]) -> list[Finding]:
    """Give each distrusting finding an ID, and make it a warning if `waivers` has a reason for it.

    The ID is a hash of what the finding says and of the files that it names, so a waiver lapses
    when the finding changes. A waiver that matches nothing is reported.
    """
    result = []
    for finding in findings:
        if finding.severity == "distrust":
            names = [os.path.basename(file) for case in finding.files for file in case]
            name = f"{finding.check}-{fingerprint(finding.message, names)[:8]}"
            reason = waivers.get(name, "")
            severity: Severity = "warning" if reason else "distrust"
            result.append(replace(finding, id=name, waiver=reason, severity=severity))
        else:
            result.append(finding)
    for name in sorted(waivers.keys() - {finding.id for finding in result}):
        message = (
            f"The waiver of {name} matches no finding, so it covers nothing. A finding gets a new "
            "ID when it changes. Check it again, or remove the waiver."
        )
        result.append(Finding("unused_waiver", message))
    return result


def waived_words(findings: Sequence[Finding]) -> list[str]:
    """Return the message of each waived finding, followed by the user's reason."""
    return [finding.words for finding in findings if finding.waiver]


def distrust_of(findings: Sequence[Finding]) -> list[str]:
    """Return the messages of the findings that make the reported error rates unreliable."""
    return [finding.message for finding in findings if finding.severity == "distrust"]


def opening_warnings(findings: Sequence[Finding]) -> list[str]:
    """Return the messages that a run's summary, its report and its sheet begin with."""
    return [finding.message for finding in findings if finding.check == FEW_GOOD_PARTS]


def case_words(files: Sequence[str], most: int | None, data: Path) -> str:
    """Return a set of related files as one line, such as `a.png = b.png and 3 more`.

    At most `most` are named. Their paths are made relative to the data's folder, or to that of its
    manifest.
    """
    root = os.path.join(data_folder(data), "")
    shown = [file.removeprefix(root) for file in files[:most]]
    words, rest = " = ".join(shown), len(files) - len(shown)
    return f"{words} and {rest:,} more" if rest else words


def finding_lines(findings: Sequence[Finding], data: Path, most: int | None) -> Iterator[str]:
    """Yield the lines that print the findings, warnings first, each with up to `most` of its cases.

    With `most` as None, all cases are listed, and those of notes too.
    """
    for finding in sorted(findings, key=lambda finding: finding.severity == "note"):
        is_note = finding.severity == "note"
        yield f"- Note: {finding.message}" if is_note else f"- {finding.words}"
        if most is None or not is_note:
            shown = finding.files[:most]
            yield from (f"    {case_words(case, most, data)}" for case in shown)
            if len(shown) < len(finding.files):
                yield f"    and {len(finding.files) - len(shown):,} more"
        if finding.id and not finding.waiver:
            yield f"    If you have checked that it does no harm, waive it by its ID: {finding.id}"
