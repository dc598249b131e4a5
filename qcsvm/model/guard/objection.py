"""What the guard says of a photo, whatever its score."""

from collections.abc import Iterable
from dataclasses import dataclass

from qcsvm.core.verdicts import Reason


@dataclass(frozen=True)
class Objection:
    """A reason for review if the score passes the part, and one if it does not.

    A photo that cannot be judged has both. One that is only unlike the good photos has the first
    alone, since a gross defect looks like that too.
    """

    if_passing: Reason
    if_failing: Reason

    def reason(self, passes: bool) -> Reason:
        return self.if_passing if passes else self.if_failing

    def within(self, region: str) -> "Objection":
        def named(reason: Reason) -> Reason:
            return Reason(reason.code, f"{region}: {reason.text}") if region and reason else reason

        return Objection(named(self.if_passing), named(self.if_failing))


def first_of(objections: Iterable[Objection]) -> Objection:
    """One objection for a photo, from those of its regions."""
    if_passing = if_failing = Reason()
    for each in objections:
        if_passing, if_failing = if_passing or each.if_passing, if_failing or each.if_failing
    return Objection(if_passing, if_failing)
