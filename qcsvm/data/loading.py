"""Loading the photos or the table that a config names, and checking them for training."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.labels import GOOD, Targets, unify_spellings, warn_of_near_misses
from qcsvm.core.memory import Budget
from qcsvm.core.progress import log
from qcsvm.data.catalogue import Catalogue, Naming, PhotoRecord
from qcsvm.data.corrections import corrected
from qcsvm.data.dataset import Dataset, PhotoDataset, TableDataset
from qcsvm.data.folders import data_folder
from qcsvm.data.images import Decoding
from qcsvm.data.layouts import read_catalogue
from qcsvm.data.source import DataSource
from qcsvm.data.store import PhotoStore
from qcsvm.data.tables import plain_label, read_table

# These keys of `data` make sense only for photos, and are refused for a table.
_PHOTO_KEYS = (
    *("size", "flips", "colour", "include", "white_level", "layout", "columns", "published_split"),
    *("corrections", "black_level", "use_alpha", "any_length", "group_pattern", "part_pattern"),
    *("view_pattern", "group_repeat_shots", "group_warped_copies"),
)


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
