"""The verdicts on a part, and the reasons for them."""

from dataclasses import dataclass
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
