"""The verdicts on a part, and the reasons for them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum


class Verdict(StrEnum):
    """The four outcomes of inspecting a part. Only `good` lets the part pass."""

    GOOD = "good"
    DEFECTIVE = "defective"
    REVIEW = "review"
    ERROR = "error"


# A part that has several photos gets the verdict that comes last here.
BY_SEVERITY = Verdict.GOOD, Verdict.REVIEW, Verdict.ERROR, Verdict.DEFECTIVE


class ReasonCode(StrEnum):
    """The codes that tell a program why a part did not pass. None may ever be renamed."""

    NONE = ""
    # The score gives these.
    HIGH_SCORE = "high_score"
    UNCERTAIN = "uncertain"
    NO_SCORE = "no_score"
    # The guard, which compares a photo with the training photos, gives these.
    BLURRED = "blurred"
    EXPOSURE = "exposure"
    OTHER_PRODUCT = "other_product"
    UNLIKE_TRAINING = "unlike_training"
    # Locating the part in the photo gives these.
    NO_PART = "no_part"
    PART_CUT_OFF = "part_cut_off"
    SEVERAL_PARTS = "several_parts"
    OUT_OF_POSITION = "out_of_position"
    FOREIGN_OBJECT = "foreign_object"
    # Faults of the input or of the station give these.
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
        return self not in _CODES_OF_USABLE_PHOTOS


_CODES_OF_USABLE_PHOTOS = {
    ReasonCode.NONE,
    ReasonCode.HIGH_SCORE,
    ReasonCode.UNCERTAIN,
    ReasonCode.OUT_OF_POSITION,
    ReasonCode.FOREIGN_OBJECT,
}


@dataclass(frozen=True)
class Reason:
    """Why a part did not pass, as a code for programs and a sentence for people.

    `Reason()` means that there is no reason, and is false in a condition.
    """

    code: ReasonCode = ReasonCode.NONE
    text: str = ""

    def __bool__(self) -> bool:
        return self.code != ReasonCode.NONE


@dataclass(frozen=True)
class Objection:
    """Grounds other than its score, such as blur, for sending a photo to review.

    It is made before the limits on the score are known, so it holds one reason for the case that
    the score passes the part, and one for the case that it does not. A photo that cannot be judged
    has both. One that is only unlike the good photos has the first alone, since a gross defect
    looks like that too.
    """

    if_passing: Reason
    if_failing: Reason
    # If this is set, `if_failing` counts only when more than half of the photo's regions have it.
    # Blur, a bad exposure and another product show in most regions, whereas in a single region a
    # missing piece may look like any of them.
    takes_most_regions: bool = False

    @classmethod
    def of_flags(cls, if_passing: bool, if_failing: bool) -> "Objection":
        """Return an objection of which only its presence in each case is known, not its cause."""
        unlike = Reason(ReasonCode.UNLIKE_TRAINING, "unlike the training photos")
        return cls(unlike if if_passing else Reason(), unlike if if_failing else Reason())

    def reason(self, passes: bool) -> Reason:
        """Return the reason that applies, given whether the score passes the part."""
        return self.if_passing if passes else self.if_failing

    def within(self, region: str) -> "Objection":
        """Return the same objection, with the name of a region before each reason's text."""
        if not region:
            return self

        def named(reason: Reason) -> Reason:
            return Reason(reason.code, f"{region}: {reason.text}") if reason else reason

        return replace(self, if_passing=named(self.if_passing), if_failing=named(self.if_failing))


NO_OBJECTION = Objection(Reason(), Reason())


def at_any_score(objections: Iterable[Objection]) -> list[Objection]:
    """Make each objection to a passing photo apply whatever the photo's score is.

    This suits models without a good class, where an unusual photo cannot be a gross defect.
    """
    return [Objection(objection.if_passing, objection.if_passing) for objection in objections]


def regions_needed(region_count: int, takes_most_regions: bool) -> int:
    """Return how many regions must object before a photo that fails by its score is reviewed."""
    return region_count // 2 + 1 if takes_most_regions else 1


def first_of(objections: Iterable[Objection]) -> Objection:
    """Merge the objections to the regions of one photo, keeping the first reason for each case."""
    regions = list(objections)
    if len(regions) == 1:
        return regions[0]
    if_passing = [region.if_passing for region in regions if region.if_passing]
    if_failing = [region.if_failing for region in regions if region.if_failing]
    needed = regions_needed(len(regions), all(region.takes_most_regions for region in regions))
    return Objection(
        if_passing[0] if if_passing else Reason(),
        if_failing[0] if len(if_failing) >= needed else Reason(),
    )
