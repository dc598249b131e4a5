"""Which photos most deserve a look, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from qcsvm.core.files import file_sha256
from qcsvm.data.labels import DEFECTIVE, GOOD
from qcsvm.deploy.review.sources import Verdict

SECTIONS = _REVIEW, _MISLABELLED, _REJECTED, _NEAR = (
    "Sent to review",
    "Perhaps mislabelled",
    "Rejected",
    "Nearest to the threshold",
)


@dataclass(frozen=True)
class Queue:
    photos: list[tuple[str, Verdict]]  # each with its section, and with its hash
    missing: list[str]  # these would have been shown, but are gone or were overwritten


def _section(photo: Verdict) -> str:
    if photo.verdict not in (GOOD, DEFECTIVE):
        return _REVIEW
    if photo.is_defective is None:
        return _REJECTED if photo.verdict == DEFECTIVE else _NEAR
    return _NEAR if photo.is_defective == (photo.verdict == DEFECTIVE) else _MISLABELLED


def _ranked(section: str, photos: Sequence[Verdict]) -> list[Verdict]:
    """A label is the more doubtful the more firmly it is contradicted; a verdict, the less."""
    sign = -1 if section == _MISLABELLED else 1
    own = (photo for photo in photos if _section(photo) == section)
    return sorted(own, key=lambda photo: sign * abs(photo.margin))


def queue_of(photos: Sequence[Verdict], most: int) -> Queue:
    """The sections fill in turn, so that an hour with the lamp out does not crowd out the rest."""
    chosen: dict[str, tuple[str, Verdict]] = {}
    missing = []
    turns = zip_longest(*(_ranked(section, photos) for section in SECTIONS))
    for photo in (photo for turn in turns for photo in turn if photo):
        if len(chosen) == most:
            break
        if photo.sha256 in chosen:
            continue
        sha256 = file_sha256(photo.path)
        if sha256 and photo.sha256 in ("", sha256):
            chosen.setdefault(sha256, (_section(photo), replace(photo, sha256=sha256)))
        else:
            missing.append(photo.name or photo.path or f"the photo of {photo.time}")
    return Queue(sorted(chosen.values(), key=lambda each: SECTIONS.index(each[0])), missing)
