"""Which photos most deserve a look, and in which order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from qcsvm.core.files import file_sha256
from qcsvm.data.labels import DEFECTIVE, GOOD
from qcsvm.deploy.review.sources import JudgedPhoto

SECTIONS = _REVIEW, _MISLABELLED, _REJECTED, _NEAR = (
    "Sent to review",
    "Perhaps mislabelled",
    "Rejected",
    "Nearest to a limit",
)


@dataclass(frozen=True)
class Queue:
    photos: list[tuple[str, JudgedPhoto]]  # each with its section, and with its hash
    missing: list[str]  # these would have been shown, but are gone or were overwritten


def _section(photo: JudgedPhoto) -> str:
    if photo.verdict not in (GOOD, DEFECTIVE):
        return _REVIEW
    if photo.is_defective is None:
        return _REJECTED if photo.verdict == DEFECTIVE else _NEAR
    return _NEAR if photo.is_defective == (photo.verdict == DEFECTIVE) else _MISLABELLED


def _ranked(photos: Sequence[JudgedPhoto]) -> list[list[JudgedPhoto]]:
    """A label is the more doubtful the more firmly it is contradicted; a verdict, the less."""
    passed, failed = (
        [x.score for x in photos if x.verdict == verdict and x.score is not None]
        for verdict in (GOOD, DEFECTIVE)
    )
    highest_passed = max(passed, default=0.0)
    apparent_limits = highest_passed, min(failed, default=highest_passed)

    def margin(photo: JudgedPhoto) -> float:
        pass_below, fail_from = photo.limits or apparent_limits
        limit = pass_below if photo.verdict == GOOD else fail_from
        return math.inf if photo.score is None else abs(photo.score - limit)

    return [
        sorted((x for x in photos if _section(x) == own), key=margin, reverse=own == _MISLABELLED)
        for own in SECTIONS
    ]


def queue_of(photos: Sequence[JudgedPhoto], most: int) -> Queue:
    """The sections fill in turn, so that an hour with the lamp out does not crowd out the rest."""
    chosen: dict[str, tuple[str, JudgedPhoto]] = {}
    missing = []
    turns = zip_longest(*_ranked(photos))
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
