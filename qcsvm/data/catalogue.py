"""The list of a data set's photos. It holds no pixels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from qcsvm.base.errors import ConfigError
from qcsvm.data.masks import MaskSource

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
    sha256: str = ""  # of the file, once it has been read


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


def found_in_each(photos: Sequence[PhotoRecord], pattern: str | None, key: str) -> list[str]:
    if pattern and not any(re.search(pattern, photo.name) for photo in photos):
        raise ConfigError(f"data.{key} matches no path; one is {photos[0].name}.")
    return [found_in(photo.name, pattern) for photo in photos]
