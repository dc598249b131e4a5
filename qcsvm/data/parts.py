"""Which examples show one part, and which stay together in every split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.data.dataset import Dataset, PhotoDataset

Pairs = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Copies:
    """Pairs of photos whose pixels differ, though they show one shot or one surface."""

    near: Pairs = ()  # saved again, resized, mirrored, turned, re-exposed or slightly cropped
    warped: Pairs = ()  # those, and the shifted, zoomed or stretched ones


@dataclass(frozen=True)
class Grouping:
    """A number for each example. Every part lies within one group."""

    parts: Indices
    groups: Indices
    part_names: list[str]  # for each example too


def join_groups(
    count: int, groupings: Iterable[Sequence[object]], pairs: Iterable[tuple[int, int]] = ()
) -> Indices:
    """A group number for each row. Rows that share a key or a pair, even at a remove, are one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = list(pairs)
    for keys in groupings:
        first: dict[object, int] = {}
        links += [(first.setdefault(key, row), row) for row, key in enumerate(keys) if key]
    ends = np.array(links, dtype=np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def grouping_of(dataset: Dataset, copies: Pairs = ()) -> Grouping:
    """Without a named part, a group or a set of `copies` is one part. Exact copies always are."""
    count, named = len(dataset), dataset.parts
    digests, names = [], dataset.names
    if isinstance(dataset, PhotoDataset):
        digests = dataset.photos.digests.tolist()
        names = [record.name for record in dataset.catalogue.photos]
    unnamed_groups = [
        ["" if part else group for part, group in zip(named, groups, strict=True)]
        for groups in dataset.groupings
    ]
    unnamed_copies = [pair for pair in copies if not (named[pair[0]] and named[pair[1]])]
    parts = join_groups(count, [named, digests, *unnamed_groups], unnamed_copies)
    groups = join_groups(count, [named, digests, *dataset.groupings], copies)
    name_of: dict[int, str] = {}
    for keys in (named, *unnamed_groups, names):
        for part, key in zip(parts.tolist(), keys, strict=True):
            if key:
                name_of.setdefault(part, key)
    return Grouping(parts, groups, [name_of[part] for part in parts.tolist()])
