"""Finding the views of a part in the photos' names, such as `0017_top.png` or `cam2/0017.png`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.naming import found_in

_SIDES = "top|bottom|left|right|front|back|rear|side|inner|outer|inside|outside|oben|unten"
_CAMERAS = ("camera", "cam", "view", "station", "side", "angle", "pos", "c", "v")
_MARKS = (
    rf"(?:{_SIDES})(?:[-_]?(?:{_SIDES}))?",
    *(rf"{word}[-_ ]?\d{{1,2}}(?!\d)" for word in _CAMERAS),
    *(rf"{word}[-_ ]?[a-h]" for word in _CAMERAS[:5]),
)
_MOST_VIEWS = 12
# A few parts may lack a view.
_LEAST_COVERAGE = 0.8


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
