"""The list of a data set's photos. It holds no pixels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.records import Stored
from qcsvm.data.masks import MaskSource
from qcsvm.data.source import DataSource, Pattern

WARNING = "Warning: "  # opens a note that the user must act on


Side = Literal["", "train", "test"]


@dataclass(frozen=True)
class PhotoRecord:
    """One photo. An empty text means that the data does not say."""

    path: str
    name: str  # as the data itself calls it: relative to the folder or manifest
    label: str
    group: str = ""  # what stays on one side of every split
    part: str = ""
    view: str = ""
    side: Side = ""
    mask: MaskSource | None = None
    pattern_group: str = ""  # a second group, which data.group_pattern finds
    sha256: str = ""  # of the file, once it has been read
    # Where a correction gave the label: the data's own, or "" for a photo that it added.
    label_before: str | None = None


@dataclass(frozen=True)
class SkippedFile:
    name: str
    reason: str  # the same words for every file that is skipped for the same cause


@dataclass(frozen=True)
class Catalogue:
    photos: tuple[PhotoRecord, ...]
    skipped: tuple[SkippedFile, ...] = ()
    # Sentences for the user on how the data was read.
    notes: tuple[str, ...] = ()
    # The photos that corrections dropped, each with the place that it had.
    unusable: tuple[tuple[int, PhotoRecord], ...] = ()

    def __len__(self) -> int:
        return len(self.photos)

    def take(self, rows: Sequence[int]) -> "Catalogue":
        return replace(self, photos=tuple(self.photos[row] for row in rows))


def found_in(name: str, pattern: str | None) -> str:
    """The text that a pattern's brackets find in a name, or all that it matches."""
    match = re.search(pattern, name) if pattern else None
    if match is None:
        return ""
    return "/".join(text or "" for text in match.groups()) if match.groups() else match[0]


class Naming(Stored):
    """The keys of `data` that say so. A model keeps them, to count parts as its run did."""

    kind = "naming"
    group_pattern: Pattern | None = None
    part_pattern: Pattern | None = None
    view_pattern: Pattern | None = None
    group_near_copies: bool = False
    group_warped_copies: bool = False
    group_repeat_shots: bool = False

    @classmethod
    def of(cls, source: DataSource) -> "Naming":
        return cls(**source.model_dump(include=set(cls.model_fields)))

    def part_and_view(self, name: str) -> tuple[str, str]:
        """From a path with forward slashes. Either is empty where the path does not say."""
        return found_in(name, self.part_pattern), found_in(name, self.view_pattern)

    def named(self, record: PhotoRecord) -> PhotoRecord:
        """What a manifest says comes first."""
        part, view = self.part_and_view(record.name)
        return replace(
            record,
            part=record.part or part,
            view=record.view or view,
            pattern_group=found_in(record.name, self.group_pattern),
        )

    def applied_to(self, catalogue: Catalogue, must_match: bool = False) -> Catalogue:
        records = catalogue.photos
        patterns = self.model_dump(include={"group_pattern", "part_pattern", "view_pattern"})
        for key, pattern in patterns.items() if must_match else ():
            if pattern and not any(re.search(pattern, record.name) for record in records):
                raise ConfigError(f"data.{key} matches no path; one is {records[0].name}.")
        if any(patterns.values()):
            records = tuple(map(self.named, records))
        views = {record.view for record in records}
        if must_match and len(views) > 1:
            _require_parts_and_views(records)
        unusable = tuple((place, self.named(record)) for place, record in catalogue.unusable)
        return replace(catalogue, photos=records, unusable=unusable)


def _require_parts_and_views(records: tuple[PhotoRecord, ...]) -> None:
    for key, unsaid in (
        ("view", [each.name for each in records if not each.view]),
        ("part", [x.name for x in records if not (x.part or x.group or x.pattern_group)]),
    ):
        if unsaid:
            raise QcsvmError(
                f"The photos show several views, but nothing gives the {key} of "
                f"{listed(unsaid, 5)}.\nFill in the manifest's column '{key}', or set "
                f"data.{key}_pattern so that it matches every path."
            )
