"""The list of a data set's photos, with their labels, parts and views. It holds no pixels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.records import Stored
from qcsvm.data.masks import MaskSource
from qcsvm.data.source import DataSource, Pattern

# A note that starts with this prefix is one that the user must act on.
WARNING = "Warning: "


Side = Literal["", "train", "test"]


@dataclass(frozen=True)
class PhotoRecord:
    """What is known of one photo before it is decoded. An empty string means unknown."""

    path: str
    name: str  # as the data itself calls it: relative to the folder or manifest
    label: str
    group: str = ""  # photos of one group stay on one side of every split
    part: str = ""
    view: str = ""
    side: Side = ""
    mask: MaskSource | None = None
    pattern_group: str = ""  # a second group, found in the name by data.group_pattern
    sha256: str = ""  # of the file, once it has been read
    # If a correction gave the label, this is the label that the data itself gave, or "" for a photo
    # that the correction added.
    label_before: str | None = None


@dataclass(frozen=True)
class SkippedFile:
    """A file that was left out of the data set, and the reason why."""

    name: str
    reason: str  # the same words for every file that is skipped for the same cause


@dataclass(frozen=True)
class Catalogue:
    """The photos of a data set, the files that were left out, and notes on how it was read."""

    photos: tuple[PhotoRecord, ...]
    skipped: tuple[SkippedFile, ...] = ()
    # These sentences tell the user how the data was read.
    notes: tuple[str, ...] = ()
    # These photos were dropped by corrections. Each comes with its former index in `photos`.
    unusable: tuple[tuple[int, PhotoRecord], ...] = ()

    def __len__(self) -> int:
        return len(self.photos)

    def take(self, rows: Sequence[int]) -> "Catalogue":
        """Return the catalogue with only the photos at these indices."""
        return replace(self, photos=tuple(self.photos[row] for row in rows))


def found_in(name: str, pattern: str | None) -> str:
    """Return the text that a regular expression finds in a name, or "" if it finds none.

    If the expression has capture groups, their texts are joined with slashes.
    """
    match = re.search(pattern, name) if pattern else None
    if match is None:
        return ""
    return "/".join(text or "" for text in match.groups()) if match.groups() else match[0]


class Naming(Stored):
    """The settings that decide which photos belong to the same group, part or view.

    They are keys of the config's `data` section. A model stores them, so that new photos are
    counted as parts in the same way as in training.
    """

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
        """Return the part and the view that the patterns find in a path, or "" for either.

        The path must have forward slashes.
        """
        return found_in(name, self.part_pattern), found_in(name, self.view_pattern)

    def named(self, record: PhotoRecord) -> PhotoRecord:
        """Return the record with its missing part, view and group filled in from its path."""
        part, view = self.part_and_view(record.name)
        return replace(
            record,
            part=record.part or part,
            view=record.view or view,
            pattern_group=found_in(record.name, self.group_pattern),
        )

    def applied_to(self, catalogue: Catalogue, must_match: bool = False) -> Catalogue:
        """Return the catalogue with each photo's part, view and group filled in from its path.

        With `must_match`, a pattern that matches no path is an error. So is a photo without a part
        or a view, if the data has several views.
        """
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
    for key, lacking in (
        ("view", [photo.name for photo in records if not photo.view]),
        ("part", [x.name for x in records if not (x.part or x.group or x.pattern_group)]),
    ):
        if lacking:
            raise QcsvmError(
                f"The photos show several views, but nothing gives the {key} of "
                f"{listed(lacking, 5)}.\nFill in the manifest's column '{key}', or set "
                f"data.{key}_pattern so that it matches every path."
            )
