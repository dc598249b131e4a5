"""Deciding which examples show the same part, and which are copies of a model's training photos."""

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
    """The parts and groups of a data set, and the copies that were found among its photos."""

    grouping: Grouping
    copies: Copies  # all copies, also those that the config does not join into one part
    near_training: Mask  # for each example, whether it is a near-copy of a training photo
    like_training: Mask  # the same, but shifted, zoomed and stretched copies count too


def find_parts(
    dataset: Dataset, naming: Naming, jobs: int, training: Sequence[StoredSignatures] = ()
) -> FoundParts:
    """Search a data set for copies, and group its examples into parts as `naming` prescribes.

    `training` holds the signatures of a model's training photos, whose copies are flagged.
    """
    near_training, like_training = np.zeros((2, len(dataset)), bool)
    if not isinstance(dataset, PhotoDataset):
        return FoundParts(grouping_of(dataset), Copies(), near_training, like_training)
    from qcsvm.data.duplicates.search import find_copies

    joins_warped = naming.group_warped_copies or naming.group_repeat_shots
    near, warped, series = (list[tuple[int, int]]() for _ in range(3))
    # Each view is searched alone, because how alike different parts look depends on the view.
    for view in dataset.view_names:
        in_view = dataset.rows_of(view, np.arange(len(dataset)))
        # Of exact copies, only the first is searched.
        digests = dataset.photos.digests[in_view]
        _, firsts, of_row = np.unique(digests, return_index=True, return_inverse=True)
        rows = np.sort(in_view[firsts])
        places = np.searchsorted(rows, in_view[firsts][of_row])
        signatures = [dataset.signatures[row] for row in rows]
        signatures += [x for stored in training if stored.is_of(view) for x in stored.unpacked()]
        found = find_copies(signatures, jobs, len(rows), fully=joins_warped)
        for is_trained, links, pairs in (
            (near_training, near, found.near),
            (like_training, warped, found.warped),
        ):
            # Two copies of one training photo are copies of each other.
            parts = join_groups(len(signatures), [], pairs)
            is_trained[in_view] = np.isin(parts[places], parts[len(rows) :])
            links += _links(rows, parts[: len(rows)])
        if naming.group_repeat_shots:
            names = [dataset.catalogue.photos[row].name for row in rows]
            series += _links(rows, completed_series(names, parts[: len(rows)]))
    joined = [*warped, *series] if joins_warped else near if naming.group_near_copies else []
    copies = Copies(near, warped)
    return FoundParts(grouping_of(dataset, joined), copies, near_training, like_training)


def _links(rows: Indices, parts: Indices) -> Pairs:
    """Return every pair of rows that have the same part number."""
    members = (rows[part].tolist() for part in members_of(parts) if len(part) > 1)
    return [pair for part in members for pair in combinations(part, 2)]
