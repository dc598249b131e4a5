"""Guessing what a user's data means: which label is good, and which files are masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

import numpy as np

from qcsvm.base.errors import ConfigError, listed
from qcsvm.data.images import Decoding, PhotoError
from qcsvm.data.labels import distinct, label_key
from qcsvm.data.layouts.folders import matches

Item = TypeVar("Item")

_GOOD = re.compile(
    r"good|ok|okay|pass(ed)?|normal|nominal|accept(ed|able)?|intact|flawless|healthy|conforming"
    r"|functional|gut|io|(defect|fault|flaw)?free|(no|non|not|without)(defect(s|ive)?|fault(s|y)?)"
)
# Words that say nothing of quality, as in ok_front and MT_Free.
_NEUTRAL = re.compile(
    r"front|back|top|bottom|side|left|right|mt|class|train|test|teile"
    r"|(part|image|img|photo|sample|piece)s?"
)
_MASK = re.compile(r"mask|ground.?truth|(?<![a-z])(gt|labels?|seg|annotations?)(?![a-z])")


def spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: -(-len(items) // most) or 1]


def good_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """The one label that plainly means a good part; none where there are several."""

    def means_good(label: str) -> bool:
        words = re.findall(r"[^\W\d_]+", label_key(label))
        return bool(_GOOD.fullmatch("".join(w for w in words if not _NEUTRAL.fullmatch(w))))

    found = {label_key(label): label for label in distinct(labels) if means_good(label)}
    return tuple(found.values()) if len(found) == 1 else ()


def require_good_labels(labels: Iterable[str]) -> tuple[str, ...]:
    labels = distinct(labels)
    if good := good_labels(labels):
        return good
    raise ConfigError(
        f"It is not clear which label means a good part. The labels found are: "
        f"{listed(labels, 30)}.\nName it with --good; repeat that for several."
    )


def glob_without_masks(photos: dict[str, str]) -> str | None:
    """From relative paths and paths to open. None if there are no masks among them."""
    stems = Counter(name.rpartition(".")[0] for name in photos)
    suspects = defaultdict(list)
    for name in photos:
        stem, _, suffix = name.rpartition(".")
        is_named = bool(_MASK.search(name.casefold()))
        if is_named or stems[stem] > 1:
            suspects[is_named, suffix].append(name)
    masks = {
        name
        for names in suspects.values()
        if all(_is_flat(photos[name]) for name in spread(names, 12))
        for name in names
    }
    kept = [name for name in photos if name not in masks]
    if not (masks and kept):
        return None
    photo, mask = PurePosixPath(kept[0]), PurePosixPath(min(masks))
    folders = [f"{folder}/*" for folder in photo.parts[:-1]]
    for glob in (f"*{photo.suffix}", *folders, f"*[!{mask.stem[-1]}]{photo.suffix}"):
        if all(matches(name, glob) != (name in masks) for name in photos):
            return glob
    raise ConfigError(
        f"Some images look like masks, not photos: {listed(sorted(masks), 3)}.\n"
        "Give a glob that matches only the photos with --include, or write a manifest."
    )


def _is_flat(path: str) -> bool:
    with suppress(PhotoError):
        pixels = Decoding().read(Path(path)).pixels
        counts = np.sort(np.unique(pixels, return_counts=True)[1])
        return bool(counts[-3:].sum() > 0.85 * pixels.size)
    return False
