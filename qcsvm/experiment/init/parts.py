"""Settling which photos show one part, and from which view."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.labels import Targets
from qcsvm.data.catalogue import Catalogue, Naming, PhotoRecord, found_in
from qcsvm.data.dataset import PhotoDataset
from qcsvm.data.duplicates.grouping import find_parts
from qcsvm.data.duplicates.repeat_names import part_pattern_for
from qcsvm.data.parts import grouping_of, join_groups
from qcsvm.data.store import PhotoStore
from qcsvm.experiment.init.survey import PhotoSurvey, spread

_MOST_TO_COMPARE, _LEAST_TO_COMPARE = 300, 80
_MOST_PIXELS = 120_000_000

_SIDES = "top|bottom|left|right|front|back|rear|side|inner|outer|inside|outside|oben|unten"
_CAMERAS = ("camera", "cam", "view", "station", "side", "angle", "pos", "c", "v")
_MOST_VIEWS = 12
# A few parts may lack a view.
_LEAST_COVERAGE = 0.8


@dataclass(frozen=True)
class PartsFound:
    naming: Naming
    groups: Indices  # of each photo, as far as names and a sample tell
    share_compared: float
    sentences: tuple[str, ...]


def with_views(catalogue: Catalogue) -> tuple[Catalogue, Naming]:
    found = view_patterns(catalogue.photos)
    naming = Naming(view_pattern=found.view, part_pattern=found.part) if found else Naming()
    return naming.applied_to(catalogue, must_match=True), naming


def parts_of(catalogue: Catalogue, naming: Naming, survey: PhotoSurvey, jobs: int) -> PartsFound:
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
    return PartsFound(naming, join_groups(len(photos), keys), share, tuple(sentences))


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


_MARKS = (
    rf"(?:{_SIDES})(?:[-_]?(?:{_SIDES}))?",
    *(rf"{word}[-_ ]?\d{{1,2}}(?!\d)" for word in _CAMERAS),
    *(rf"{word}[-_ ]?[a-h]" for word in _CAMERAS[:5]),
)


@dataclass(frozen=True)
class ViewPatterns:
    view: str
    part: str | None


def view_patterns(photos: Sequence[PhotoRecord]) -> ViewPatterns | None:
    """Where the data itself names views or parts, only patterns that agree with it."""
    names = [photo.name for photo in photos]
    for view_pattern, part_patterns in _candidates(names):
        views = [found_in(name, view_pattern) for name in names]
        if not (all(views) and 1 < len(set(views)) <= _MOST_VIEWS):
            continue
        if any(photo.view not in ("", view) for photo, view in zip(photos, views, strict=True)):
            continue
        given = [photo.part for photo in photos]
        for part_pattern in part_patterns:
            parts = [found_in(name, part_pattern) for name in names]
            is_unique = len(set(zip(parts, views, strict=True))) == len(names)
            if all(parts) and is_unique and _covers(parts, views) and _agree(parts, given):
                return ViewPatterns(view_pattern, part_pattern)
        if all(given) and _covers(given, views):
            return ViewPatterns(view_pattern, None)
    return None


def _candidates(names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """For each, the patterns for a part: first those that leave out the folder of its label."""
    for mark in _MARKS:
        bounded = rf"(?i)(?<![a-z])({mark})(?![a-z])"
        if not re.search(bounded, names[0]):
            continue
        # The very words that were seen make a pattern that a reader can check.
        seen = sorted({found_in(name, bounded) for name in names}, key=lambda x: (-len(x), x))
        words = "|".join(map(re.escape, seen))
        view, plain = (rf"(?<![A-Za-z])({x}{words})(?![A-Za-z])" for x in ("", "?:"))
        folders = "(?:^|/)", "([^/]*)/", "^(.*)/"
        # The part's name goes to the controller, so it must not keep the `_` before the view.
        before, after = r"([^/]+?)[-_. ]*", r"[-_. ]*([^/]+)\.\w+$"
        files = (
            rf"{before}{plain}\.\w+$",
            rf"{plain}{after}",
            rf"{before}{plain}{after}",
            # What follows the view may be the time of the shot.
            rf"{before}{plain}[^/]*$",
            rf"{plain}[^/]*$",
            rf"([^/]*){plain}([^/]*)\.\w+$",
        )
        yield rf"{view}[^/]*$", [folder + file for folder in folders for file in files]
        in_folder = rf"^(.*)(?<![^/])(?:{words})/(.*)\.\w+$"
        yield rf"(?<![^/])({words})/", [r"([^/]*)\.\w+$", in_folder]


def _covers(parts: Sequence[str], views: Sequence[str]) -> bool:
    pairs = Counter(view for _, view in set(zip(parts, views, strict=True)))
    return len(set(parts)) > 2 and min(pairs.values()) >= _LEAST_COVERAGE * len(set(parts))


def _agree(parts: Sequence[str], given: Sequence[str]) -> bool:
    pairs = {pair for pair in zip(parts, given, strict=True) if pair[1]}
    return len(pairs) == len({part for part, _ in pairs}) == len({own for _, own in pairs})
