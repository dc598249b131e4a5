"""A holdout that stays as photos come and go: a file records the side of each, by its content."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Indices, Mask
from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import csv_bytes, read_text, write_atomically
from qcsvm.core.labels import label_key
from qcsvm.core.records import fingerprint
from qcsvm.data.dataset import Dataset
from qcsvm.data.parts import members_of
from qcsvm.data.sheets import find_header

_HEADER = ("sha256", "split", "part")
_SIDES = {"train": "train", "test": "test", "holdout": "test"}
# A class of this many groups gets at least one into the holdout.
_ENOUGH_TO_HOLD_ONE_OUT = 5


@dataclass(frozen=True)
class SplitRecord:
    """By content hash, the side and the part's name. What has left the data stays in here."""

    entries: dict[str, tuple[str, str]]

    @classmethod
    def read(cls, path: Path) -> "SplitRecord":
        if not path.exists():
            return cls({})
        found = find_header(path, read_text(path), lambda x: set(_HEADER) <= set(map(label_key, x)))
        if found is None:
            raise QcsvmError(
                f"{path} is not a split file: it lacks the columns {', '.join(_HEADER)}.\n"
                "Restore it, or change validation.split_file."
            )
        sheet, header = found
        entries = {}
        for number, cells in sheet.below(header):
            row = dict(zip(map(label_key, header[1]), cells, strict=False))
            sha256, side = row["sha256"].lower(), _SIDES.get(label_key(row["split"]))
            if side is None or len(sha256) != 64:
                raise sheet.error(number, "it needs a hash of 64 digits, and train or test.")
            entries[sha256] = side, row["part"].removeprefix("'")
        return cls(entries)

    def holds_out(self, sha256: str) -> bool:
        return self.entries.get(sha256, ("", ""))[0] == "test"

    def sides_of(self, dataset: Dataset, groups: Indices) -> list[str]:
        """Content decides. A part's name counts only where all photos of its group are new."""
        sides = [self.entries.get(sha256, ("", ""))[0] for sha256 in dataset.hashes]
        by_part = {part: side for side, part in self.entries.values() if part}
        for rows in members_of(groups) if by_part else ():
            if not any(sides[row] for row in rows):
                for row in rows:
                    sides[row] = by_part.get(dataset.parts[row], "")
        return sides

    def write_with(self, path: Path, dataset: Dataset, is_held: Mask) -> None:
        new = {
            sha256: ("test" if held else "train", part)
            for sha256, held, part in zip(dataset.hashes, is_held, dataset.parts, strict=True)
            if sha256 not in self.entries
        }
        if new:
            rows = ((sha256, *entry) for sha256, entry in (self.entries | new).items())
            write_atomically(path, csv_bytes(_HEADER, rows))


def held_by_content(
    dataset: Dataset, groups: Indices, is_held: Mask, is_new: Mask, share: float, seed: int
) -> Mask:
    """`is_held` with some of the new groups added.

    A group's content gives its random number, so even without the file nearly nothing moves.
    Chance is overruled only where it would hold out none of a class, or twice its share.
    """
    is_held, members = is_held.copy(), members_of(groups)
    classes = np.array([dataset.classes[rows].max() for rows in members])
    for number in np.unique(classes):
        own = [rows for rows, each in zip(members, classes, strict=True) if each == number]
        already = sum(is_held[rows].any() for rows in own)
        new = sorted((_uniform(dataset, rows, seed), rows) for rows in own if is_new[rows[0]])
        least = int(len(own) >= _ENOUGH_TO_HOLD_ONE_OUT)
        most = min(math.ceil(2 * share * len(own)), len(own) - 2)
        drawn = already + sum(value < share for value, _ in new)
        for _, rows in new[: max(min(max(drawn, least), most) - already, 0)]:
            is_held[rows] = True
    return is_held


def _uniform(dataset: Dataset, rows: list[int], seed: int) -> float:
    """From 0 to 1, and the same whatever the group's photos are called."""
    return int(fingerprint(seed, min(dataset.hashes[row] for row in rows))[:12], 16) / 16**12
