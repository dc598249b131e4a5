"""Settling which examples are one part, and which of them a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from qcsvm.core.arrays import Indices, Mask
from qcsvm.data.catalogue import Naming
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.duplicates.repeat_names import completed_series
from qcsvm.data.parts import Copies, Grouping, Pairs, grouping_of, join_groups, members_of
from qcsvm.data.signatures import StoredSignatures


@dataclass(frozen=True)
class FoundParts:
    grouping: Grouping
    copies: Copies  # also those that the config leaves apart
    # For each example: whether it is a near-copy of a training photo, and whether any copy.
    near_training: Mask
    like_training: Mask


def find_parts(
    dataset: Dataset, naming: Naming, jobs: int, training: Sequence[StoredSignatures] = ()
) -> FoundParts:
    near_training, like_training = np.zeros((2, len(dataset)), bool)
    if not isinstance(dataset, PhotoDataset):
        return FoundParts(grouping_of(dataset), Copies(), near_training, like_training)
    from qcsvm.data.duplicates.search import find_copies

    joins_warped = naming.group_warped_copies or naming.group_repeat_shots
    near, warped, series = (list[tuple[int, int]]() for _ in range(3))
    # View by view, since what is usual for a part differs between them.
    for view in dataset.view_names:
        every = dataset.rows_of(view, np.arange(len(dataset)))
        _, firsts, of_row = np.unique(dataset.photos.digests[every], True, True)
        rows = np.sort(every[firsts])
        places = np.searchsorted(rows, every[firsts][of_row])
        signatures = [dataset.signatures[row] for row in rows]
        signatures += [x for own in training if own.is_of(view) for x in own.unpacked()]
        found = find_copies(signatures, jobs, len(rows), fully=joins_warped)
        for is_trained, own, pairs in (
            (near_training, near, found.near),
            (like_training, warped, found.warped),
        ):
            # Two copies of one training photo are copies of each other.
            parts = join_groups(len(signatures), [], pairs)
            is_trained[every] = np.isin(parts[places], parts[len(rows) :])
            own += _links(rows, parts[: len(rows)])
        if naming.group_repeat_shots:
            names = [dataset.catalogue.photos[row].name for row in rows]
            series += _links(rows, completed_series(names, parts[: len(rows)]))
    joined = [*warped, *series] if joins_warped else near if naming.group_near_copies else []
    copies = Copies(near, warped)
    return FoundParts(grouping_of(dataset, joined), copies, near_training, like_training)


def _links(rows: Indices, parts: Indices) -> Pairs:
    """Every two rows of one part."""
    members = (rows[own].tolist() for own in members_of(parts) if len(own) > 1)
    return [pair for own in members for pair in combinations(own, 2)]
