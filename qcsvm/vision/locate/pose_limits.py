"""What locating measures in a photo, and the limits that good photos set on it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.geometry import Pose, wrapped
from qcsvm.core.records import NotNegative, Stored
from qcsvm.core.verdicts import Reason, ReasonCode
from qcsvm.vision.locate.matching import Template

# A range of n poses grows at each end by this over √n of itself. For poses that scatter normally,
# about one new good part in 500 then falls outside the three ranges.
_WIDENING = 2.7
_SLACK_OF_LENGTH, _SLACK_DEGREES = 0.01, 1.0
_SLACK_CUT_OFF = 0.03
_ABOVE_GOOD_BELTS, _FAINTEST_OBJECT = 1.5, 0.2


@dataclass(frozen=True)
class Sighting:
    """What locating measured in one photo."""

    pose: Pose
    match: float  # the correlation with the template
    cut_off: float = 0.0  # the share of the outline that lies beyond the photo
    stray_edges: float = 0.0  # the strongest beside the part, as a share of the part's own
    stray_place: tuple[float, float] = (0.0, 0.0)
    second_match: float = 0.0  # of the template beside the part


class Span(Stored):
    """The values that good parts cover."""

    kind = "span"
    middle: float
    reach: NotNegative

    @classmethod
    def of(cls, values: Array, slack: float) -> "Span":
        reach = np.ptp(values) * (0.5 + _WIDENING / np.sqrt(len(values))) + slack
        return cls(middle=(values.min() + values.max()) / 2, reach=reach)

    @classmethod
    def of_angles(cls, angles: Array, period: float) -> "Span":
        """Along the shortest arc that holds them all."""
        ordered = np.sort(angles % period)
        first = ordered[np.diff(ordered, prepend=ordered[-1] - period).argmax()]
        span = cls.of(first + (ordered - first) % period, _SLACK_DEGREES)
        return cls(middle=wrapped(span.middle, period), reach=min(span.reach, period / 2))


class PoseLimits(Stored):
    kind = "pose_limits"
    x: Span
    y: Span
    angle: Span
    most_cut_off: NotNegative
    most_stray_edges: NotNegative

    @classmethod
    def fit(cls, good: Sequence[Sighting], template: Template) -> "PoseLimits":
        """Photos that show no part set no limit."""
        found = [each for each in good if each.match >= template.least_match] or good
        x, y, angle = np.array([astuple(each.pose) for each in found]).T
        slack = max(_SLACK_OF_LENGTH * template.length, 1.0)
        stray = _ABOVE_GOOD_BELTS * max(each.stray_edges for each in found)
        return cls(
            x=Span.of(x, slack),
            y=Span.of(y, slack),
            angle=Span.of_angles(angle, template.period or 360.0),
            most_cut_off=2 * max(each.cut_off for each in found) + _SLACK_CUT_OFF,
            most_stray_edges=max(stray, _FAINTEST_OBJECT),
        )

    @property
    def ranges(self) -> dict[str, list[float]]:
        """The least and the most that pass, of x, y and the angle."""
        spans = {"x": self.x, "y": self.y, "angle": self.angle}
        return {name: [x.middle - x.reach, x.middle + x.reach] for name, x in spans.items()}

    def allowing(self, shift: float | None, turn: float | None) -> "PoseLimits":
        """With limits that were typed, in place of those that were learnt."""
        typed = {"x": shift, "y": shift, "angle": turn}
        spans = {
            name: Span(middle=getattr(self, name).middle, reach=reach)
            for name, reach in typed.items()
            if reach is not None
        }
        return self.model_copy(update=spans)

    def reason(self, seen: Sighting, template: Template) -> Reason:
        """Why the part cannot pass as it lies, if it cannot."""
        if seen.match < template.least_match:
            return Reason(ReasonCode.NO_PART, "no part was found in the photo")
        if seen.cut_off > self.most_cut_off:
            text = f"the part is cut off: about {seen.cut_off:.0%} of it lies outside the photo"
            return Reason(ReasonCode.PART_CUT_OFF, text)
        place = "at x {:.0f}, y {:.0f}".format(*seen.stray_place)
        has_stray_edges = seen.stray_edges > self.most_stray_edges
        if has_stray_edges and seen.second_match >= 0.8 * template.usual_match:
            return Reason(ReasonCode.SEVERAL_PARTS, f"a second part lies in the photo, {place}")
        if offsets := self._offsets(seen.pose, template.period or 360.0):
            return Reason(ReasonCode.OUT_OF_POSITION, f"the part is {' and '.join(offsets)}")
        if has_stray_edges:
            text = f"something lies beside the part or sticks out of it, {place}"
            return Reason(ReasonCode.FOREIGN_OBJECT, text)
        return Reason()

    def _offsets(self, pose: Pose, period: float) -> list[str]:
        right, down = pose.x - self.x.middle, pose.y - self.y.middle
        turned = wrapped(pose.angle - self.angle.middle, period)
        axes = [
            (right, self.x, "shifted {:.0f} pixels", "to the left", "to the right"),
            (down, self.y, "shifted {:.0f} pixels", "up", "down"),
            (turned, self.angle, "turned {:.0f}°", "clockwise", "anticlockwise"),
        ]
        return [
            f"{how.format(abs(offset))} {above if offset > 0 else below} (limit {span.reach:.0f})"
            for offset, span, how, below, above in axes
            if abs(offset) > span.reach
        ]
