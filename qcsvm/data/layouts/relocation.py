"""Finding the photos of a manifest whose paths lead nowhere from where it now lies."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from qcsvm.data.labels import label_key
from qcsvm.data.layouts.folders import photos_below
from qcsvm.data.layouts.marks import PhotoFinder


def relocated(written: Collection[str], folder: Path) -> dict[str, str]:
    """The names below `folder` of bare file names, and of paths from another machine.

    One path must end in the other, so `day2/1.png` is never `day1/1.png`. Nothing is found
    unless most paths are, since the photos may simply be missing.
    """
    finder = PhotoFinder(name for name, _ in photos_below(folder, on_error=lambda _: None))
    found, claims = {}, defaultdict(set)
    for path in set(written):
        fitting = [x for x in finder.named_as(path) if _end_alike(path, x)]
        if len(fitting) == 1:
            found[path] = fitting[0]
            claims[fitting[0]].add(label_key(path))
    found = {path: name for path, name in found.items() if len(claims[name]) == 1}
    return found if 2 * len(found) > len(set(written)) else {}


def _end_alike(first: str, second: str) -> bool:
    steps = (reversed(label_key(path).removeprefix("./").split("/")) for path in (first, second))
    return all(one == other for one, other in zip(*steps, strict=False))
