"""Loading labelled photos or table rows into a dataset, which gives both kinds one interface."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, is_sparse, parts_of
from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.files import relative_path
from qcsvm.core.labels import GOOD, Targets, unify_spellings, warn_of_near_misses
from qcsvm.core.memory import Budget
from qcsvm.core.progress import log
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows
from qcsvm.data.catalogue import Catalogue, Naming, PhotoRecord
from qcsvm.data.corrections import corrected
from qcsvm.data.folders import data_folder
from qcsvm.data.images import Decoding
from qcsvm.data.layouts import read_catalogue
from qcsvm.data.photos import Photos
from qcsvm.data.repeated_rows import repeats_by_nature
from qcsvm.data.signatures import Signature, StoredSignatures, signatures_of
from qcsvm.data.source import DataSource
from qcsvm.data.store import PhotoStore
from qcsvm.data.tables import Columns, Table, plain_label, read_table, require_labels

# These keys of `data` make sense only for photos, and are refused for a table.
_PHOTO_KEYS = (
    *("size", "flips", "colour", "include", "white_level", "layout", "columns", "published_split"),
    *("corrections", "black_level", "use_alpha", "any_length", "group_pattern", "part_pattern"),
    *("view_pattern", "group_repeat_shots", "group_warped_copies"),
)


def name_in(folder: Path | None, path: str | Path) -> str:
    """Return the name of a file in a data set: relative to the data's folder, if one is given."""
    return relative_path(path, folder) if folder else str(path)


@dataclass(frozen=True)
class Dataset(ABC):
    """Labelled examples, which are either photos or the rows of a table.

    Each sequence has an entry for every example. An empty text means that the data does not say.
    """

    targets: Targets
    # The folder that names are relative to. Without one, a name is a path as the user typed it.
    folder: Path | None
    names: Sequence[str]  # a photo's path, or a table's file and line
    labels: Sequence[str]
    sides: Sequence[str]  # `train` or `test`, where the data pins an example
    parts: Sequence[str]
    groupings: Sequence[Sequence[str]]  # each names groups that no split may divide
    views: Sequence[str]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def classes(self) -> Indices:
        """The class number of each example. In inspection, 0 is good and 1 is defective."""
        return self.targets.class_numbers(self.labels)

    @cached_property
    def is_test(self) -> Mask:
        """For each example, whether the data itself marks it as a test example."""
        return np.array([side == "test" for side in self.sides])

    @cached_property
    def view_names(self) -> tuple[str, ...]:
        """The sorted names of the camera views. Data without views has one empty name."""
        return tuple(sorted(set(self.views)))

    def without_folder(self, message: str) -> str:
        """Return a message with each absolute path in it made relative to the data's folder."""
        if self.folder is None:
            return message
        for levels, folder in enumerate([self.folder, *self.folder.parents][:-1]):
            start = rf"(?<![^\s(]){re.escape(os.path.join(folder, ''))}"
            message = re.sub(start, "../" * levels, message)
        return message

    def source_sizes(self, rows: Iterable[int]) -> list[tuple[int, int]]:
        """Return the width and height at which some photos were taken. A table has none."""
        return []

    def rows_of(self, view: str, among: Indices) -> Indices:
        """Return those of the row numbers `among` whose photos show the given camera view."""
        return among[np.array([self.views[row] == view for row in among], bool)]

    @property
    @abstractmethod
    def examples(self) -> Photos | Rows:
        """The photos, or the table's rows of numbers."""

    @property
    @abstractmethod
    def held_bytes(self) -> int:
        """The memory that the examples take while the dataset is in use."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of all decoded examples and their labels, in their order."""

    @property
    @abstractmethod
    def hashes(self) -> Sequence[str]:
        """A hash of each example's content: of a photo's file, or of a row's values."""

    @abstractmethod
    def reader_of(self, view: str) -> Decoding | Columns:
        """Return how a model should read new examples of a view."""


@dataclass(frozen=True)
class TableDataset(Dataset):
    """A dataset whose examples are the rows of numbers in one or two tables."""

    rows: Rows
    columns: Columns

    @classmethod
    def of(
        cls,
        tables: Sequence[tuple[Path, Table]],
        targets_of: Callable[[list[str]], Targets],
        folder: Path | None = None,
    ) -> "TableDataset":
        """Join a training table and an optional second one, whose rows become the holdout."""
        for path, table in tables:
            require_labels(path, table)
        first = tables[0][1]
        labels = unify_spellings([label for _, table in tables for label in table.labels])
        values = first.values
        sides = unsaid = [""] * len(labels)
        if len(tables) > 1:
            from scipy import sparse

            stack = sparse.vstack if is_sparse(values) else np.vstack
            values = stack([table.values for _, table in tables])
            sides = ["train"] * len(first.labels) + ["test"] * (len(labels) - len(first.labels))
        groups = [x for _, table in tables for x in table.groups or [""] * len(table.labels)]
        files = {path: name_in(folder, path) for path, _ in tables}
        names = [f"{files[path]}:{line}" for path, table in tables for line in table.lines]
        return cls(
            targets=targets_of(labels),
            folder=folder,
            names=names,
            labels=labels,
            sides=sides,
            parts=unsaid,
            groupings=[groups],
            views=unsaid,
            rows=Rows(values),
            columns=first.columns,
        )

    @property
    def examples(self) -> Rows:
        return self.rows

    @property
    def held_bytes(self) -> int:
        return self.rows.nbytes

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(*parts_of(self.rows.values), None, self.labels)

    @cached_property
    def _row_hashes(self) -> list[str]:
        values = self.rows.values
        if not is_sparse(values):
            return [fingerprint(row) for row in values]
        ends = zip(values.indptr[:-1], values.indptr[1:], strict=True)
        return [fingerprint(values.indices[a:b].tolist(), values.data[a:b]) for a, b in ends]

    @cached_property
    def hashes(self) -> list[str]:
        # Equal rows are numbered, so that a split file can give each its own side.
        seen: Counter[str] = Counter()
        hashes = []
        for content in self._row_hashes:
            hashes.append(fingerprint(content, seen[content]) if seen[content] else content)
            seen[content] += 1
        return hashes

    @cached_property
    def digests(self) -> Array:
        """A 64-bit hash of each row's values, which is never zero."""
        return np.array([int(content[:16], 16) | 1 for content in self._row_hashes], np.uint64)

    @cached_property
    def repeats_by_nature(self) -> bool:
        """Whether the columns have so few values that equal rows are no sign of copying."""
        classes = self.classes if self.targets.classes else np.zeros(len(self), np.intp)
        return repeats_by_nature(self.rows.values, self.digests, classes)

    def reader_of(self, view: str) -> Columns:
        return self.columns


@dataclass(frozen=True)
class PhotoDataset(Dataset):
    """A dataset whose examples are photos, held in memory or read again when they are needed."""

    store: PhotoStore
    decodings: Mapping[str, Decoding]  # by view

    @classmethod
    def of(
        cls,
        store: PhotoStore,
        targets: Targets,
        decodings: Mapping[str, Decoding],
        folder: Path | None = None,
    ) -> "PhotoDataset":
        """Make a dataset of the readable photos in a store, named relative to `folder`."""

        def column(name: str) -> list[str]:
            return [getattr(record, name) for record in store.catalogue.photos]

        return cls(
            targets=targets,
            folder=folder,
            names=[name_in(folder, path) for path in column("path")],
            labels=unify_spellings(column("label")),
            sides=column("side"),
            parts=column("part"),
            groupings=[column("group"), column("pattern_group")],
            views=column("view"),
            store=store,
            decodings=decodings,
        )

    @property
    def catalogue(self) -> Catalogue:
        return self.store.catalogue

    def source_sizes(self, rows: Iterable[int]) -> list[tuple[int, int]]:
        return [self.store.facts[row].source_size for row in rows]

    def file_of(self, row: int) -> Path:
        """Return the path at which a photo can be read."""
        return Path(self.catalogue.photos[row].path)

    @cached_property
    def photos(self) -> Photos:
        return self.store.photos()

    @cached_property
    def signatures(self) -> list[Signature]:
        """A small description of each photo, by which its near-copies are recognised."""
        return signatures_of(self.store)

    def stored_signatures(self, among: Indices) -> tuple[StoredSignatures, ...]:
        """Return some photos' near-copy signatures by view, in the form that a model stores."""
        by_view = {view: self.rows_of(view, among) for view in self.view_names}
        return tuple(
            StoredSignatures.of(view, [self.signatures[row] for row in rows])
            for view, rows in by_view.items()
            if len(rows)
        )

    @property
    def examples(self) -> Photos:
        return self.photos

    @property
    def held_bytes(self) -> int:
        return 0 if self.photos.held is None else self.photos.held.nbytes

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.photos.digests, self.photos.picture, self.labels)

    @cached_property
    def hashes(self) -> list[str]:
        return [record.sha256 for record in self.catalogue.photos]

    def reader_of(self, view: str) -> Decoding:
        """Return how a model should decode a view's photos.

        If all of them have one size, the model requires that size, so that it refuses a wrong
        photo.
        """
        sizes = set(self.photos.take(self.rows_of(view, np.arange(len(self)))).sizes)
        size = sizes.pop() if len(sizes) == 1 else None
        return self.decodings[view].model_copy(update={"size": size})


@dataclass(frozen=True)
class Needs:
    """The conditions that the feature steps and learners of a config put on the data."""

    defects: bool = True  # there must be defective examples
    one_size: bool = True  # the photos of a view must have the same size
    all_pixels: bool = True  # the pixels of all photos must be held in one array


def load_dataset(
    source: DataSource,
    jobs: int,
    memory: int,
    needs: Needs = Needs(),
    size_of_view: Callable[[str], tuple[int, int] | None] = lambda view: None,
) -> Dataset:
    """Read the photos or the table that a config's `data` section names, with its corrections.

    `memory` is the budget in bytes. `size_of_view` gives a view's own width and height to resize
    to, or None.
    """
    catalogue = read_catalogue(source)
    if catalogue is None:
        return _load_tables(source)
    catalogue = corrected(_with_test(catalogue, source), source, jobs)
    catalogue = Naming.of(source).applied_to(catalogue, must_match=True)
    task = source.task or "inspection"
    good = source.good or ((GOOD,) if task == "inspection" else ())

    def targets_of(records: Sequence[PhotoRecord]) -> Targets:
        labels = unify_spellings([record.label for record in records])
        trained = [x for x, record in zip(labels, records, strict=True) if record.side != "test"]
        try:
            return Targets.of(task, trained, good, needs.defects)
        except QcsvmError as error:
            if source.test or set(trained) == set(labels):
                raise
            raise type(error)(
                f"{error}\nThe data's own test photos are held out, and have further labels. To "
                "train on them too, set data.published_split to false."
            ) from None

    # The labels are checked first, so that a wrong one is reported before the slow decoding.
    targets_of(catalogue.photos)
    views = sorted({record.view for record in catalogue.photos})
    sizes = {view: size_of_view(view) or source.size for view in views}
    if source.any_length and (needs.one_size or any(sizes.values())):
        raise ConfigError(
            "data.any_length needs pipelines that start with tokens, and no size or regions."
        )
    shared = source.model_dump(include=Decoding.model_fields.keys() - {"size"})
    decodings = {view: Decoding(size=x, resize=bool(x), **shared) for view, x in sizes.items()}
    budget = Budget(memory) if needs.all_pixels and len(views) == 1 else None
    store = PhotoStore(catalogue, lambda record: decodings[record.view], jobs, budget)
    _report_unreadable(store, len(catalogue), source.skip_unreadable)
    targets, folder = targets_of(store.catalogue.photos), data_folder(source.path.absolute())
    dataset = PhotoDataset.of(store, targets, decodings, folder)
    warn_of_near_misses(good, dataset.labels)
    for view in dataset.view_names if needs.one_size else ():
        _require_one_size(dataset, dataset.rows_of(view, np.arange(len(dataset))))
    return dataset


def _with_test(catalogue: Catalogue, source: DataSource) -> Catalogue:
    """Add the photos of `data.test`, if there is one, as the holdout."""
    if not source.test:
        return catalogue
    test = read_catalogue(source.model_copy(update={"path": source.test}), needs_good=False)
    if test is None:
        raise ConfigError("data.test is a table, but data.path holds photos.")
    photos = [replace(record, side=record.side or "train") for record in catalogue.photos]
    photos += [replace(record, side="test") for record in test.photos]
    return Catalogue(tuple(photos), catalogue.skipped + test.skipped, catalogue.notes + test.notes)


def _report_unreadable(store: PhotoStore, count: int, may_skip: bool) -> None:
    """Stop if any photo cannot be read, or only warn if the config allows skipping it."""
    if store.unreadable and not (may_skip and store.facts):
        raise QcsvmError(
            f"{len(store.unreadable):,} of {count:,} photos cannot be read:\n  "
            + "\n  ".join(store.unreadable)
            + "\nMend or remove them, or set data.skip_unreadable to true."
        )
    for problem in store.unreadable:
        log.warning("Skipped: %s", problem)


def _require_one_size(dataset: PhotoDataset, rows: Indices) -> None:
    """Raise an error that names the photos whose size differs from the most common one."""
    sizes = dataset.photos.take(rows).sizes
    usual, count = Counter(sizes).most_common(1)[0]
    odd = [
        f"{dataset.names[row]} is {size[0]}×{size[1]}"
        for row, size in zip(rows, sizes, strict=True)
        if size != usual
    ]
    if odd:
        raise QcsvmError(
            f"{listed(odd)}, but the other {count:,} photos are {usual[0]}×{usual[1]}.\n"
            "Set data.size to resize them all, or remove the odd ones."
        )


def _load_tables(source: DataSource) -> TableDataset:
    for key in _PHOTO_KEYS:
        if getattr(source, key):
            raise ConfigError(f"data.{key} is for photos, but {source.path} is a table.")
    table = read_table(source.path, None, source.label, source.ignore, source.decimal)
    tables = [(source.path, table)]
    if source.test:
        tables.append((source.test, read_table(source.test, table.columns)))
    task = source.task or ("inspection" if source.good else "classification")
    usual = [GOOD] if task == "inspection" else []
    good = [plain_label(label) for label in source.good or usual]

    def targets_of(labels: list[str]) -> Targets:
        warn_of_near_misses(good, labels)
        return Targets.of(task, labels[: len(table.labels)], good)

    return TableDataset.of(tables, targets_of, source.path.absolute().parent)
