"""Photos in one folder whose names give their labels, as `normal-1.jpg` and `anomaly-1.jpg` do."""

import os
import re

from qcsvm.core.errors import ConfigError, listed
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.labels import label_key
from qcsvm.data.layouts.listing import Listing, Request
from qcsvm.data.layouts.words import (
    hints_at_defect,
    is_container,
    is_neutral,
    means_good,
    means_unlabelled,
)

# Letters between digits are part of a serial number.
_WORD = re.compile(r"\d*([^\W\d_]+)\d*")


def read_file_names(listing: Listing, request: Request) -> Catalogue | None:
    """A photo's label is the words of its name, less those that all names share."""
    is_asked = request.source.layout == "file_names"
    if not (is_asked or all(map(is_container, listing.folder_names))):
        return None
    words = {name: _words(name) for name in listing.photos}

    def is_good(text: str) -> bool:
        return request.is_good(text) or means_good(text)

    shared = set.intersection(*map(set, words.values()))
    shared = {word for word in shared if not (is_good(word) or hints_at_defect(word))}
    labels = {name: " ".join(x for x in own if x not in shared) for name, own in words.items()}
    kinds = {label for label in labels.values() if label and not is_good(label)}
    has_good = any(map(is_good, labels.values()))
    only_defects = not request.needs_good and all(map(hints_at_defect, labels.values()))
    is_called_good = is_good(listing.folder.resolve().name)
    if not (is_asked or (kinds and not is_called_good and (has_good or only_defects))):
        return None
    # `ok_after_rework` is neither plainly good nor a kind of defect.
    doubtful = {x for x in kinds if any(map(is_good, x.split())) and not _denies_good(x)}
    if unclear := [name for name, label in labels.items() if not label or label in doubtful]:
        raise ConfigError(
            f"In {listing.folder}, the file names give the labels, but not those of "
            f"{listed(unclear, 3)}.\nRename or move these, or write a manifest. If all photos are "
            f"good, run: qcsvm init {listing.folder} --layout good_only"
        )
    unsorted = (name for name, label in labels.items() if means_unlabelled(label))
    listing, good = listing.without(unsorted, "named as having no label"), request.good_label
    photos = [
        listing.record(name, label if label in kinds or request.is_good(label) else good)
        for name, label in labels.items()
        if name in listing.photos
    ]
    return listing.catalogue(photos, notes=["The labels come from the words in the file names."])


def _words(name: str) -> list[str]:
    stem = label_key(os.path.splitext(name.rpartition("/")[2])[0])
    found = filter(None, map(_WORD.fullmatch, re.split(r"[\W_]+", stem)))
    return [word[1] for word in found if not is_neutral(word[1])]


def _denies_good(label: str) -> bool:
    return hints_at_defect(label) or not {"not", "no", "non", "nicht"}.isdisjoint(label.split())
