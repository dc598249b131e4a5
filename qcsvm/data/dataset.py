"""Labelled examples in memory, read from folders, a manifest or a table."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from qcsvm.base.arrays import Array, Mask, is_sparse, parts_of, slices
from qcsvm.base.errors import ConfigError, QcsvmError, listed
from qcsvm.base.files import read_text
from qcsvm.base.memory import PROGRAM_BYTES, gigabytes
from qcsvm.base.progress import Progress, log
from qcsvm.base.records import fingerprint
from qcsvm.base.threads import ordered_map
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.data.labels import GOOD, Targets, Task, one_spelling, warn_of_near_misses
from qcsvm.data.layouts.folders import PhotoRecord, labelled_photos
from qcsvm.data.layouts.manifest import lists_photos, read_manifest
from qcsvm.data.rows import Rows
from qcsvm.data.source import DataSource
from qcsvm.data.tables import Columns, plain_label, read_table, require_labels

_PHOTOS_A_TASK = 16


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    reader: Decoding | Columns
    targets: Targets
    names: Sequence[str]
    labels: list[str]
    is_test: Mask
    # Each list gives a key for each row; rows with the same non-empty key belong together.
    groupings: list[Sequence[object]]
    # These three are empty for tables.
    digests: list[int] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    source_sizes: list[tuple[int, int]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the decoded content and the labels, in their order."""
        content = (
            [np.array(self.digests, np.uint64)] if self.digests else parts_of(self.rows.values)
        )
        return fingerprint(*content, self.rows.picture, self.labels)


def pixel_digest(pixels: Array) -> int:
    """A positive number that only copies of the same decoded photo share."""
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:8]) | 1


def list_photos(
    path: Path, good: Sequence[str], include: str | None, needs_good: bool = True
) -> list[PhotoRecord] | str:
    """The labelled photos of a folder or manifest; for a table, its text."""
    if not path.exists():
        raise ConfigError(
            f"The data {path} does not exist. In a config, a path is relative to the config file."
        )
    if path.is_dir():
        return labelled_photos(path, good, include, needs_good)
    text = read_text(path)
    return read_manifest(path, text, include) if lists_photos(text) else text


def load_dataset(source: DataSource, jobs: int, memory: int) -> Dataset:
    task = source.task or "inspection"
    good = source.good or ((GOOD,) if task == "inspection" else ())
    listing = list_photos(source.path, good, source.include)
    if isinstance(listing, str):
        return _load_tables(source, listing)
    is_test = [False] * len(listing)
    if source.test:
        more = list_photos(source.test, good, source.include, needs_good=False)
        if isinstance(more, str):
            raise ConfigError("data.test is a table, but data.path holds photos.")
        listing, is_test = listing + more, is_test + [True] * len(more)
    return _load_photos(source, task, good, listing, np.array(is_test), jobs, memory)


def _load_photos(
    source: DataSource,
    task: Task,
    good: Sequence[str],
    entries: list[PhotoRecord],
    is_test: Mask,
    jobs: int,
    memory: int,
) -> Dataset:
    labels = one_spelling([entry.label for entry in entries])
    Targets.of(task, labels, good)  # a wrong label should not wait for the decoding
    decoding = Decoding(
        size=source.size,
        resize=source.size is not None,
        colour=source.colour,
        white_level=source.white_level,
    )
    stack = _PhotoStack(entries, memory)
    stack.read(decoding, jobs)
    if stack.unreadable and not (source.skip_unreadable and stack.kept):
        raise QcsvmError(
            f"{len(stack.unreadable):,} of {len(entries):,} photos cannot be read:\n  "
            + "\n  ".join(stack.unreadable)
            + "\nMend or remove them, or set data.skip_unreadable to true."
        )
    for problem in stack.unreadable:
        log.warning("Skipped: %s", problem)
    pictures = stack.pictures()
    kept = [entries[number] for number in stack.kept]
    labels = [labels[number] for number in stack.kept]
    is_test = is_test[stack.kept]
    return Dataset(
        rows=Rows.of_pictures(pictures),
        reader=decoding.model_copy(update={"size": (pictures.shape[2], pictures.shape[1])}),
        targets=_training_targets(task, labels, is_test, good),
        names=[entry.path for entry in kept],
        labels=labels,
        is_test=is_test,
        groupings=[stack.digests, [entry.group for entry in kept], _by_pattern(source, kept)],
        digests=stack.digests,
        formats=stack.formats,
        source_sizes=stack.source_sizes,
        skipped=stack.unreadable,
        notes=stack.notes(),
    )


def _training_targets(task: Task, labels: list[str], is_test: Mask, good: Sequence[str]) -> Targets:
    warn_of_near_misses(good, labels)
    return Targets.of(task, labels[: int((~is_test).sum())], good)


def _by_pattern(source: DataSource, entries: list[PhotoRecord]) -> list[str]:
    if source.group_pattern is None:
        return []
    found = [re.search(source.group_pattern, entry.name) for entry in entries]
    if not any(found):
        raise ConfigError(f"data.group_pattern matches no path; one is {entries[0].name}.")
    return [repr(match.groups() or match[0]) if match else "" for match in found]


class _PhotoStack:
    """Decodes photos into one array, and keeps every fault so that all are reported together."""

    def __init__(self, entries: list[PhotoRecord], memory: int) -> None:
        self._entries, self._memory = entries, memory
        self._pixels: Array | None = None
        self._noted: dict[str, list[str]] = {}
        self._shapes: list[tuple[int, ...]] = []
        self.kept: list[int] = []
        self.digests: list[int] = []
        self.formats: list[str] = []
        self.source_sizes: list[tuple[int, int]] = []
        self.unreadable: list[str] = []

    def read(self, decoding: Decoding, jobs: int) -> None:
        def attempt(entry: PhotoRecord) -> Photo | PhotoError:
            try:
                return decoding.read(Path(entry.path))
            except PhotoError as error:
                return error

        batches = ordered_map(
            lambda part: [attempt(entry) for entry in self._entries[part]],
            slices(len(self._entries), _PHOTOS_A_TASK),
            jobs,
        )
        with Progress("Reading", len(self._entries), "photo") as progress:
            for number, outcome in enumerate(photo for batch in batches for photo in batch):
                if isinstance(outcome, PhotoError):
                    self.unreadable.append(f"{self._entries[number].path} {outcome}")
                else:
                    self._add(number, outcome)
                progress.advance()

    def _add(self, number: int, photo: Photo) -> None:
        pixels = photo.pixels
        if self._pixels is None or not np.can_cast(pixels.dtype, self._pixels.dtype):
            self._allocate(pixels)
        assert self._pixels is not None
        if pixels.shape == self._pixels.shape[1:]:
            self._pixels[len(self.kept)] = pixels
        if photo.note:
            self._noted.setdefault(photo.note, []).append(self._entries[number].path)
        self.kept.append(number)
        self._shapes.append(pixels.shape)
        self.digests.append(pixel_digest(pixels))
        self.formats.append(photo.format)
        self.source_sizes.append(photo.source_size)

    def _allocate(self, like: Array) -> None:
        needed = len(self._entries) * like.nbytes + PROGRAM_BYTES
        if needed > self._memory:
            raise QcsvmError(
                f"{len(self._entries):,} photos of {like.shape[1]}×{like.shape[0]} need about "
                f"{gigabytes(needed)}, but the memory budget is {gigabytes(self._memory)}.\n"
                "Set a smaller data.size, or raise resources.memory."
            )
        if self._pixels is None:
            self._pixels = np.zeros((len(self._entries), *like.shape), like.dtype)
        else:
            self._pixels = self._pixels.astype(like.dtype)

    def pictures(self) -> Array:
        assert self._pixels is not None
        usual, count = Counter(self._shapes).most_common(1)[0]
        odd = [
            f"{self._entries[number].path} is {shape[1]}×{shape[0]}"
            for number, shape in zip(self.kept, self._shapes, strict=True)
            if shape != usual
        ]
        if odd:
            raise QcsvmError(
                f"{listed(odd)}, but the other {count:,} photos are {usual[1]}×{usual[0]}.\n"
                "Set data.size to resize them all, or remove the odd ones."
            )
        return self._pixels[: len(self.kept)]

    def notes(self) -> list[str]:
        notes = [f"Each of {listed(paths, 3)} {note}." for note, paths in self._noted.items()]
        assert self._pixels is not None
        if self._pixels.dtype != np.uint8 and self._pixels.max() < 64:
            notes.append(
                "No photo reaches a quarter of white. If the camera gives 10 or 12 bits in a "
                "16-bit file, set data.white_level to 1023 or 4095."
            )
        return notes


def _load_tables(source: DataSource, text: str) -> Dataset:
    grouping = "group_pattern", "group_near_copies", "group_warped_copies"
    for key in ("size", "flips", "colour", "include", "white_level", *grouping):
        if getattr(source, key):
            raise ConfigError(f"data.{key} is for photos, but {source.path} is a table.")
    table = read_table(source.path, text, None, source.label, source.ignore, source.decimal)
    parts = [(source.path, table)]
    if source.test:
        parts.append((source.test, read_table(source.test, read_text(source.test), table.columns)))
    for path, part in parts:
        require_labels(path, part)
    values = table.values
    if source.test:
        from scipy import sparse

        stack = sparse.vstack if is_sparse(values) else np.vstack
        values = stack([part.values for _, part in parts])
    labels = one_spelling([label for _, part in parts for label in part.labels])
    is_test = np.arange(len(labels)) >= len(table.labels)
    task = source.task or ("inspection" if source.good else "classification")
    good = [plain_label(label) for label in source.good or [GOOD] * (task == "inspection")]
    return Dataset(
        rows=Rows(values),
        reader=table.columns,
        targets=_training_targets(task, labels, is_test, good),
        names=[f"{path}:{line}" for path, part in parts for line in part.lines],
        labels=labels,
        is_test=is_test,
        groupings=[table.groups],
    )
