"""What the guard says of a photo, whatever its score."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from qcsvm.core.verdicts import Reason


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
