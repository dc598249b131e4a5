"""Settling which photos show one part, and from which view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.dataset import PhotoDataset
from qcsvm.data.duplicates.grouping import find_parts
from qcsvm.data.duplicates.repeat_names import part_pattern_for
from qcsvm.data.labels import Targets
from qcsvm.data.naming import Naming, found_in
from qcsvm.data.parts import grouping_of, join_groups
from qcsvm.data.store import PhotoStore
from qcsvm.training.autoconfig.survey import Survey, spread
from qcsvm.training.autoconfig.views import view_patterns

_MOST_TO_COMPARE, _LEAST_TO_COMPARE = 300, 80
_MOST_PIXELS = 120_000_000


@dataclass(frozen=True)
class Parts:
    naming: Naming
    groups: Indices  # of each photo, as far as names and a sample tell
    share_compared: float
    sentences: tuple[str, ...]


def with_views(catalogue: Catalogue) -> tuple[Catalogue, Naming]:
    found = view_patterns(catalogue.photos)
    naming = Naming(view_pattern=found.view, part_pattern=found.part) if found else Naming()
    return naming.applied_to(catalogue, must_match=True), naming


def parts_of(catalogue: Catalogue, naming: Naming, survey: Survey, jobs: int) -> Parts:
    """Repeat shots are looked for only where the data does not name its parts or groups."""
    photos, sentences = catalogue.photos, list(_view_sentences(catalogue.photos, naming))
    is_named = any(photo.part or photo.group for photo in photos)
    naming = naming.model_copy(
        update={"group_near_copies": True, "group_repeat_shots": not is_named}
    )
    names = [photo.name for photo in photos]
    if not is_named and (pattern := part_pattern_for(names)):
        naming = naming.model_copy(update={"part_pattern": pattern})
        parts = join_groups(len(names), [[found_in(name, pattern) for name in names]])
        sentences.append(
            f"By their names, the {len(names):,} photos show {parts.max() + 1:,} parts. "
            f"{_example(names, parts)}. If that is wrong, remove data.part_pattern."
        )
    catalogue = naming.applied_to(catalogue)
    affordable = _MOST_PIXELS // max(width * height for width, height in survey.sizes.values())
    most = min(max(affordable, _LEAST_TO_COMPARE), _MOST_TO_COMPARE)
    sample = replace(catalogue, photos=tuple(spread(catalogue.photos, most)))
    keys = [[x.part for x in catalogue.photos], [x.group for x in catalogue.photos]]
    # Among few photos, the number of folds hangs on how many are copies.
    if (is_whole := len(sample) == len(catalogue)) or not is_named:
        # As the run will read them, which then finds them in the cache.
        store = PhotoStore(sample, lambda _: survey.decoding, jobs)
        if not store.facts:
            raise QcsvmError(f"No photo can be read: {store.unreadable[0]}.")
        dataset = PhotoDataset.of(store, Targets(task="inspection"), {})
        grouping, read = find_parts(dataset, naming, jobs).grouping, store.catalogue.photos
        group_of = dict(zip((x.name for x in read), grouping.groups.tolist(), strict=True))
        keys.append([str(group_of.get(name, "")) for name in names])
        if (count := grouping.parts.max() + 1) <= grouping_of(dataset).parts.max():
            undo = "" if is_named else "data.group_repeat_shots and "
            sentences.append(
                f"Some photos are copies or repeat shots: {'the' if is_whole else 'a sample of'} "
                f"{len(read):,} photos show {count:,} parts. "
                f"{_example([x.name for x in read], grouping.parts)}. A part's photos stay "
                f"together and count once. If that is wrong, set {undo}"
                "data.group_near_copies to false."
            )
    share = 1 if is_named or naming.part_pattern else len(sample) / len(catalogue)
    return Parts(naming, join_groups(len(photos), keys), share, tuple(sentences))


def _example(names: Sequence[str], parts: Indices) -> str:
    first, second = np.flatnonzero(parts == np.argmax(np.bincount(parts) > 1))[:2]
    return f"For example, {names[first]} and {names[second]} are one part"


def _view_sentences(photos: Sequence[PhotoRecord], naming: Naming) -> list[str]:
    views = sorted({photo.view for photo in photos})
    if len(views) < 2:
        return []
    parts = [photo.part or photo.group for photo in photos]
    first = [photo.name for photo, part in zip(photos, parts, strict=True) if part == parts[0]]
    undo = " If that is wrong, remove data.view_pattern and data.part_pattern."
    return [
        f"The photos show {len(np.unique(parts)):,} parts from {len(views)} views "
        f"({listed(views)}); one part is {listed(first, 2)}. Each view is learnt by itself, and a "
        f"part is good only if all its views are.{undo if naming.view_pattern else ''}"
    ]
