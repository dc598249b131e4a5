"""The good parts' mean edges, upright."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, model_validator

from qcsvm.core.records import Count, Stored, StoredMatrix

if TYPE_CHECKING:
    from qcsvm.features.locate.matching import Matcher


class Template(Stored):
    kind = "template"
    photo_size: tuple[Count, Count]
    scale: Annotated[float, Field(gt=0, le=1)]  # its pixels to one of the photo
    plane: StoredMatrix
    counts: StoredMatrix  # 1 where a pixel takes part in the match
    # The smallest turn, in degrees, after which the part looks the same; 0 for a round part.
    period: Annotated[float, Field(ge=0, le=360)] = 360.0
    # A scene is sought only near its usual place, since a pattern in it may repeat.
    is_scene: bool = False
    largest_turn: Annotated[float, Field(ge=0, le=180)] = 180.0
    # Of the photos that it was made from: their correlation with it, and x, y and angle.
    usual_match: float = 1.0
    usual_pose: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @model_validator(mode="after")
    def _has_pixels_to_match(self) -> "Template":
        if self.counts.shape != self.plane.shape or not self.counts.any():
            raise ValueError("the template's pixels do not fit its mask")
        return self

    def changed(self, **fields: object) -> "Template":
        return Template.model_validate({**self.model_dump(), **fields})

    @property
    def length(self) -> float:
        """In pixels of the photo."""
        return float(max(self.plane.shape) / self.scale)

    @property
    def least_match(self) -> float:
        """Below this there is no part. A broken part matches better than that."""
        return 0.35 * self.usual_match

    @cached_property
    def matcher(self) -> "Matcher":
        from qcsvm.features.locate.matching import Matcher

        return Matcher(self)
