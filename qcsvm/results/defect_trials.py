"""Trials of a model on known defects: synthetic ones, and real ones against an earlier model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from qcsvm.core.errors import listed
from qcsvm.core.text import aligned, counted

# Each size of a synthetic defect is drawn into this many good photos.
PHOTOS_PER_SIZE = 3
_PASSING_DEFECTS = "The model passes"

PLANTED_CAUTION = (
    f"Each was drawn into {PHOTOS_PER_SIZE} good photos that were not trained on, and counts as "
    "stopped if none of them passed. Real defects look otherwise, so this is no escape rate."
)


@dataclass(frozen=True)
class PlantedDefect:
    """The smallest size at which a model stopped one sort of synthetic defect in good photos."""

    branch: str
    kind: str
    contrast: float | None  # This is a share of the range from black to white.
    is_stopped: bool
    # This is the smallest length that was stopped or, if none was, the largest that was tried.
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
    """Yield the lines that report the trials with synthetic defects, if there were any."""
    if found:
        yield from ("", "The smallest synthetic defects that were stopped:")
        yield from aligned([[each.name, each.size] for each in found], 1)
        yield PLANTED_CAUTION


@dataclass(frozen=True)
class ChangedVerdict:
    """A photo of a defect, with an earlier model's verdict on it and the new model's."""

    path: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"{self.path} ({self.before} → {self.now})"


@dataclass(frozen=True)
class Retraining:
    """The photos of defects whose verdict differs from that of an earlier run's model."""

    earlier_run: str
    earlier_model_sha256: str
    photos: int
    better: list[ChangedVerdict]
    worse: list[ChangedVerdict]

    def lines(self) -> Iterator[str]:
        yield (
            f"Against the earlier model of the run {self.earlier_run}, on "
            f"{counted(self.photos, 'photo')} of known defects: {len(self.better):,} better, "
            f"{len(self.worse):,} worse."
        )
        for title, changes in ("Worse", self.worse), ("Better", self.better):
            if changes:
                yield f"{title}: {listed(map(str, changes), 5)}."


def passing_defects_warning(paths: list[str]) -> str:
    """Return the warning that a model passes these photos, which it was trained on as defective."""
    names = ["/".join(PurePath(path).parts[-2:]) for path in paths]
    return (
        f"{_PASSING_DEFECTS} {counted(len(paths), 'example')} that it was trained on as defective: "
        f"{listed(names, 5)}. Check the labels, and that the defects show. `qcsvm threshold` tells "
        "how many good parts a stricter limit would stop."
    )


def with_passing_defects(warnings: Sequence[str], paths: list[str]) -> list[str]:
    """Return a run's warnings as they read under other limits, which pass these trained defects."""
    others = [warning for warning in warnings if not warning.startswith(_PASSING_DEFECTS)]
    return [*others, passing_defects_warning(paths)] if paths else others
