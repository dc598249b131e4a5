"""Properties that give the label away, though they say nothing about the part."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Vector, slices
from qcsvm.data.dataset import PhotoDataset

_BINS = 8
_PHOTOS_A_BATCH = 128
_MOST_SIZES = 20
_BORDER_SHARE = 0.04
# A shortcut gets at least this far from chance towards no error at all.
_LEAST_SKILL = 0.4
# And shuffled labels do as well in at most this share of the shuffles.
_LUCK, _SHUFFLES = 0.001, 10_000
# A value that no more of the good parts have is one at which a model of them may reject.
_RARE = 0.02


@dataclass(frozen=True)
class Shortcut:
    what: str
    balanced_accuracy: float
    chance: float
    # Whether it tells even a model that knows only the first class: the good parts.
    tells_from_good_alone: bool
    # For each class: a photo whose value is the class's most telling one, and that value.
    examples: list[tuple[int, str]]


def find_shortcuts(dataset: PhotoDataset, rows: Indices) -> Iterator[Shortcut]:
    classes = dataset.classes[rows]
    if classes.min() == classes.max():
        return
    facts = [dataset.store.facts[row] for row in rows]
    formats, source_sizes = [x.format for x in facts], [x.source_size for x in facts]
    sizes = np.array([f"{width}×{height}" for width, height in source_sizes])
    areas = np.prod(source_sizes, axis=1)
    photos = dataset.photos.take(rows)
    photos = photos.overview() if photos.held is None else photos
    batches = (photos.take(part).pictures() for part in slices(len(rows), _PHOTOS_A_BATCH))
    border = np.concatenate([_border_brightness(pictures) for pictures in batches])
    properties: dict[str, tuple[Array, Array | list[str]]] = {
        "file format": (np.array(formats), formats),
        "image size": (sizes if len(set(sizes)) <= _MOST_SIZES else areas, sizes),
        "border brightness": (border, [f"{level:.0f}" for level in border]),
    }
    classes = np.unique(classes, return_inverse=True)[1]
    members = np.bincount(classes)
    chance = 1 / len(members)
    for what, (measured, shown) in properties.items():
        keys = measured if measured.dtype.kind == "U" else _binned(measured)
        values = np.unique(keys, return_inverse=True)[1]
        counts = np.zeros((values.max() + 1, len(members)))
        np.add.at(counts, (values, classes), 1)
        accuracy = float(_leave_one_out(counts))
        if accuracy >= chance + _LEAST_SKILL * (1 - chance) and not _may_be_luck(counts):
            shares = counts / members
            telling = (shares - shares.mean(axis=1, keepdims=True)).argmax(axis=0)
            places = [int(((classes == n) & (values == v)).argmax()) for n, v in enumerate(telling)]
            examples = [(int(rows[n]), str(shown[n])) for n in places]
            unusual = _share_unusual(measured[classes > 0], measured[classes == 0])
            yield Shortcut(what, accuracy, chance, unusual >= _LEAST_SKILL, examples)


def _share_unusual(values: Array, usual: Array) -> float:
    if values.dtype.kind == "U":
        seen, counts = np.unique(usual, return_counts=True)
        return float(np.isin(values, seen[counts > _RARE * len(usual)], invert=True).mean())
    low, high = np.quantile(usual, [_RARE / 2, 1 - _RARE / 2])
    return float(((values < low) | (values > high)).mean())


def _border_brightness(pictures: Array) -> Vector:
    _, height, width, _ = pictures.shape
    edge = max(1, round(_BORDER_SHARE * min(height, width)))
    sides = pictures[:, :edge], pictures[:, -edge:], pictures[:, :, :edge], pictures[:, :, -edge:]
    return np.mean([side.mean(axis=(1, 2, 3)) for side in sides], axis=0)


def _binned(values: Array) -> Indices:
    # Edges just below and just above each quantile keep a much repeated value in its own bin.
    edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
    return np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")


def _leave_one_out(counts: Array) -> Array:
    """The balanced accuracy of guessing each photo's class from the other photos of its value.

    `counts` are by value and class, along the last two axes.
    """
    members = counts.sum(axis=-2, keepdims=True)
    second, first = np.moveaxis(np.sort(counts / members)[..., None, -2:], -1, 0)
    rivals = np.where(counts / members == first, second, first)
    wins = (counts - 1) / np.maximum(members - 1, 1) > rivals
    return (counts * wins / members).sum(axis=-2).mean(axis=-1)


def _may_be_luck(counts: Array) -> bool:
    """A permutation test, since a few defects often share a value by chance."""
    from scipy.stats import random_table

    tables = random_table(counts.sum(axis=1), counts.sum(axis=0), seed=0)
    shuffled = tables.rvs(min(_SHUFFLES, 5_000_000 // counts.size))
    return bool((_leave_one_out(shuffled) >= _leave_one_out(counts) - 1e-9).mean() > _LUCK)
