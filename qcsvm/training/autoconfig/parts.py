"""Settling which photos show one part, and from which view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.duplicates.copies import find_copies
from qcsvm.data.duplicates.repeats import repeat_findings
from qcsvm.data.images import Decoding
from qcsvm.data.naming import Naming
from qcsvm.data.parts import Pairs, join_groups
from qcsvm.data.store import PhotoStore
from qcsvm.evaluation.audit.data_checks import HARMLESS_SHARE_OF_COPIES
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
    update = {"group_near_copies": True, "group_repeat_shots": not is_named}
    naming = naming.model_copy(update=update)
    affordable = _MOST_PIXELS // max(width * height for width, height in survey.sizes.values())
    most = min(max(affordable, _LEAST_TO_COMPARE), _MOST_TO_COMPARE)
    sample = replace(catalogue, photos=tuple(spread(photos, most)))
    is_whole = len(sample) == len(catalogue)
    pairs: list[tuple[int, int]] = []
    if is_whole or not is_named:
        store = PhotoStore(sample, lambda _: Decoding(white_level=survey.white_level), jobs)
        names = [photo.name for photo in store.catalogue.photos]
        if not names:
            raise QcsvmError(f"No photo can be read: {store.unreadable[0]}.")
        small = store.photos().overview()
        digests = small.digests.tolist()
        first = {digest: row for row, digest in enumerate(digests)}
        found: Pairs = [(row, first[digest]) for row, digest in enumerate(digests)]
        if not is_named:
            repeats = repeat_findings([x.name for x in photos], small, names, digests, jobs)
            naming = naming.model_copy(update={"part_pattern": repeats.part_pattern})
            found, sentences = [*found, *repeats.pairs], [*sentences, *repeats.sentences]
        # Among so few photos, the number of folds hangs on how many are copies.
        copies = find_copies(small, digests, jobs)
        found = [*found, *copies.near]
        warped = {row for pair in copies.warped for row in pair}
        if not is_named and len(warped) > HARMLESS_SHARE_OF_COPIES * len(names):
            naming = naming.model_copy(update={"group_warped_copies": True})
            sentences += _warped_sentences(names, found, copies.warped)
            found = [*found, *copies.warped]
        row_of = {photo.name: row for row, photo in enumerate(photos)}
        pairs = [(row_of[names[one]], row_of[names[other]]) for one, other in found]
    photos = naming.applied_to(catalogue).photos
    keys = [[photo.part for photo in photos], [photo.group for photo in photos]]
    share = 1 if is_named or naming.part_pattern else len(sample) / len(catalogue)
    return Parts(naming, join_groups(len(photos), keys, pairs), share, tuple(sentences))


def _warped_sentences(names: Sequence[str], known: Pairs, warped: Pairs) -> list[str]:
    parts = join_groups(len(names), [], known)
    return [
        f"Some photos seem to be shifted, zoomed or stretched copies, such as {names[first]} and "
        f"{names[second]}. They too count as one part. If that is wrong, set "
        "data.group_warped_copies to false."
        for first, second in warped
        if parts[first] != parts[second]
    ][:1]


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
