"""Settling which examples are one part, with the searches that the config asks for."""

import numpy as np

from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.duplicates.copies import Copies, find_copies
from qcsvm.data.naming import Naming
from qcsvm.data.parts import Grouping, Pairs, grouping_of


def find_parts(
    dataset: Dataset, naming: Naming, has_tokens: bool, jobs: int, always_search: bool = False
) -> tuple[Grouping, Copies]:
    if not isinstance(dataset, PhotoDataset):
        return grouping_of(dataset), Copies()
    groups_copies = naming.group_near_copies or naming.group_warped_copies
    copies = Copies()
    if groups_copies or always_search:
        # Reduced photos are far quicker to search, but could change a released config's folds.
        photos = dataset.photos if dataset.photos.picture and not has_tokens else dataset.overview
        copies = find_copies(photos, photos.digests.tolist(), jobs)
    pairs = copies.near * groups_copies + copies.warped * naming.group_warped_copies
    if naming.group_repeat_shots:
        pairs += [pair for view in dataset.view_names for pair in _repeats(dataset, view, jobs)]
    return grouping_of(dataset, pairs), copies


def _repeats(dataset: PhotoDataset, view: str, jobs: int) -> Pairs:
    from qcsvm.data.duplicates.repeats import find_repeats

    rows = dataset.rows_of(view, np.arange(len(dataset)))
    photos, names = dataset.photos.take(rows), [dataset.catalogue.photos[x].name for x in rows]
    found = find_repeats(photos.overview(), names, photos.digests.tolist(), jobs)
    return [(int(rows[first]), int(rows[second])) for first, second in found]
