"""The smallest synthetic defects that a model stopped. They are no escape rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qcsvm.evaluation.metrics.wording import aligned

PHOTOS_A_SIZE = 3
PLANTED_CAUTION = (
    f"Each was drawn into {PHOTOS_A_SIZE} good photos that were not trained on, and counts as "
    "stopped if none of them passed. Real defects look otherwise, so this is no escape rate."
)


@dataclass(frozen=True)
class PlantedDefect:
    branch: str
    kind: str
    contrast: float | None  # as a share of the range from black to white
    is_stopped: bool
    # The smallest length that was stopped; if none was, the largest that was tried.
    pixels: int
    millimetres: float | None

    @property
    def name(self) -> str:
        contrast = f", {self.contrast:.0%} contrast" if self.contrast else ""
        return f"{self.kind}{contrast}" + (f" ({self.branch})" if self.branch else "")

    @property
    def size(self) -> str:
        length = f"{self.pixels} px" + (f" ({self.millimetres:g} mm)" if self.millimetres else "")
        return length if self.is_stopped else f"none up to {length}"


def planted_lines(found: Sequence[PlantedDefect]) -> Iterator[str]:
    if found:
        yield from ("", "The smallest synthetic defects that were stopped:")
        yield from aligned([[each.name, each.size] for each in found], 1)
        yield PLANTED_CAUTION
