"""The fitted locator: from a photo to the upright part."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Frame, Pose, shift, size_of
from qcsvm.core.records import Count, Stored, StoredMatrix
from qcsvm.core.verdicts import Reason
from qcsvm.features.locate.limits import PoseLimits, Sighting
from qcsvm.features.locate.template import Template


@dataclass(frozen=True)
class Located:
    picture: Array  # the cut-out
    frame: Frame  # of the cut-out, in the photo
    sighting: Sighting
    reason: Reason

    @property
    def pose(self) -> Pose:
        return self.sighting.pose


class Locator(Stored):
    kind = "locator"
    template: Template
    # The cut-out's left, top, width and height, in pixels of the photo from the part's centre.
    window: tuple[int, int, Count, Count]
    # Both are None where the part or its scene fills the photo.
    outline: StoredMatrix | None  # over the window, reduced: 1 where a good part may reach
    fixtures: StoredMatrix | None  # over the photo, reduced: the edges that do not move
    limits: PoseLimits

    @property
    def frame(self) -> Frame:
        """Of the cut-out, round the upright part's centre."""
        return Frame(shift(*self.window[:2]), self.window[2:])

    @cached_property
    def part_mask(self) -> Mask:
        """The pixels of the cut-out that good parts reach, with a margin. The rest is belt."""
        if self.outline is None:
            return np.ones(self.frame.size[::-1], bool)
        enlarged = Frame.whole(size_of(self.outline)).resized(self.frame.size)
        return enlarged.sample(self.outline.astype(np.uint8), "replicate", "nearest") > 0

    def with_limits(self, good: Sequence[Sighting]) -> "Locator":
        limits = PoseLimits.fit(good, self.template.period, self.template.length)
        return self.model_copy(update={"limits": limits})

    def sight(self, picture: Array) -> Sighting:
        from qcsvm.features.locate.belt import with_belt
        from qcsvm.features.locate.edges import Edges

        edges, matcher = Edges.of(picture, self.template.scale), self.template.matcher
        match = matcher.find(edges)
        seen = Sighting(match.pose, match.correlation)
        if self.outline is None or self.fixtures is None:
            return seen
        frame = self.frame.resized(size_of(self.outline)).at(match.pose)
        return with_belt(seen, edges, self.outline, frame, self.fixtures, matcher)

    def locate(self, picture: Array) -> Located:
        """Without a part, the cut-out shows the place where parts usually lie."""
        seen = self.sight(picture)
        is_found = seen.match >= self.limits.least_match
        frame = self.frame.at(seen.pose if is_found else self.limits.usual_pose)
        # A mirrored scene still looks like the scene, but a mirrored part would be a second one.
        beyond = "reflect" if self.outline is None else "replicate"
        # Linear interpolation would blur each photo by another amount.
        cut_out = frame.sample(picture, beyond, "cubic")
        return Located(cut_out, frame, seen, self.limits.reason(seen))
