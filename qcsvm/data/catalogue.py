"""The list of a data set's photos. It holds no pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from qcsvm.data.masks import MaskSource

Side = Literal["", "train", "test"]
WARNING = "Warning: "  # opens a note that the user must act on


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
