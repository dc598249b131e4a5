"""The verdicts on a part, and the reasons for them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum


class Verdict(StrEnum):
    """Only `good` passes a part."""

    GOOD = "good"
    DEFECTIVE = "defective"
    REVIEW = "review"
    ERROR = "error"


class ReasonCode(StrEnum):
    """Why a part did not pass. Programs read these, so none may be renamed."""

    NONE = ""
    # The score's.
    HIGH_SCORE = "high_score"
    UNCERTAIN = "uncertain"
    NO_SCORE = "no_score"
    # The guard's.
    BLURRED = "blurred"
    EXPOSURE = "exposure"
    OTHER_PRODUCT = "other_product"
    UNLIKE_TRAINING = "unlike_training"
    # From locating the part.
    NO_PART = "no_part"
    PART_CUT_OFF = "part_cut_off"
    SEVERAL_PARTS = "several_parts"
    OUT_OF_POSITION = "out_of_position"
    FOREIGN_OBJECT = "foreign_object"
    # Of the input, and of the station.
    UNREADABLE = "unreadable"
    MISSING_VIEW = "missing_view"
    UNKNOWN_VIEW = "unknown_view"
    REPEATED_FRAME = "repeated_frame"
    UNKNOWN_RECIPE = "unknown_recipe"
    REUSED_PART_ID = "reused_part_id"
    TRIGGER_IN_DOUBT = "trigger_in_doubt"
    NO_FRAME = "no_frame"
    LATE = "late"

    @property
    def is_unusable(self) -> bool:
        """Whether the photo shows too little of the part for its score to mean anything."""
        return self not in _OF_USABLE_PHOTOS


_OF_USABLE_PHOTOS = {
    ReasonCode.NONE,
    ReasonCode.HIGH_SCORE,
    ReasonCode.UNCERTAIN,
    ReasonCode.OUT_OF_POSITION,
    ReasonCode.FOREIGN_OBJECT,
}


@dataclass(frozen=True)
class Reason:
    """A code for programs, and a sentence for people that leads with the main cause."""

    code: ReasonCode = ReasonCode.NONE
    text: str = ""

    def __bool__(self) -> bool:
        return self.code != ReasonCode.NONE


@dataclass(frozen=True)
class Objection:
    """A reason for review if the score passes the part, and one if it does not.

    A photo that cannot be judged has both. One that is only unlike the good photos has the first
    alone, since a gross defect looks like that too.
    """

    if_passing: Reason
    if_failing: Reason
    # Blur, a bad exposure and another product show in most regions of a photo. In a single region,
    # a missing piece may look like any of them.
    takes_most_regions: bool = False

    def reason(self, passes: bool) -> Reason:
        return self.if_passing if passes else self.if_failing

    def within(self, region: str) -> "Objection":
        if not region:
            return self

        def named(reason: Reason) -> Reason:
            return Reason(reason.code, f"{region}: {reason.text}") if reason else reason

        return replace(self, if_passing=named(self.if_passing), if_failing=named(self.if_failing))


def at_any_score(objections: Iterable[Objection]) -> list[Objection]:
    """Where no class is good, what is unlike the training photos is no gross defect."""
    return [Objection(each.if_passing, each.if_passing) for each in objections]


def first_of(objections: Iterable[Objection]) -> Objection:
    """One objection for a photo, with the first reasons that its regions give."""
    regions = list(objections)
    if len(regions) == 1:
        return regions[0]
    if_passing = [each.if_passing for each in regions if each.if_passing]
    if_failing = [each.if_failing for each in regions if each.if_failing]
    if all(each.takes_most_regions for each in regions) and 2 * len(if_failing) <= len(regions):
        if_failing = []
    return Objection(next(iter(if_passing), Reason()), next(iter(if_failing), Reason()))
