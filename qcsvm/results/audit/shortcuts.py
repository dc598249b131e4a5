"""Finding shortcuts: properties of photos that predict the label, but say nothing of the part.

Three are tested: the file format, the image size, and the brightness of the border.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Vector, slices
from qcsvm.data.dataset import PhotoDataset

# A numeric property is cut at its quantiles into about this many bins.
_BINS = 8
_PHOTOS_PER_BATCH = 128
# Up to this many image sizes are treated as categories. With more, their areas are binned.
_MOST_SIZES = 20
# The border's width is this share of the photo's shorter side.
_BORDER_SHARE = 0.04
# The borders of two classes differ only if they do so by at least this many gray levels.
_LEAST_LEVELS = 2
# A shortcut's accuracy covers at least this share of the way from chance to perfection.
_LEAST_SKILL = 0.4
# It must also pass a permutation test at this level, with at most this many shuffles.
_SIGNIFICANCE, _SHUFFLES = 0.001, 10_000
# All the shuffled tables of counts together have at most this many cells, to bound the memory.
_MOST_SHUFFLED_CELLS = 5_000_000
# A model of good parts may reject a value that at most this share of them has.
_RARE_SHARE = 0.02


@dataclass(frozen=True)
class Shortcut:
    """A property of the photos, such as their file format, that predicts their label by itself."""

    property_name: str
    balanced_accuracy: float
    chance: float  # the balanced accuracy of guessing
    # If the defects have values that good parts rarely have, then even a model that is trained on
    # good parts alone can exploit the property.
    is_unusual_for_good_parts: bool
    # For each class, this gives the row of a photo with the class's most typical value, and that
    # value.
    examples: list[tuple[int, str]]


def find_shortcuts(dataset: PhotoDataset, rows: Indices, seed: int) -> Iterator[Shortcut]:
    """Yield each of file format, image size and border brightness that predicts the rows' classes.

    It must do so well above chance, and pass a permutation test that is drawn from `seed`.
    """
    classes = dataset.classes[rows]
    if classes.min() == classes.max():
        return
    facts = [dataset.store.facts[row] for row in rows]
    formats = [photo.format for photo in facts]
    source_sizes = [photo.source_size for photo in facts]
    sizes = np.array([f"{width}×{height}" for width, height in source_sizes])
    areas = np.prod(source_sizes, axis=1)
    photos = dataset.photos.take(rows)
    photos = photos.overview() if photos.held is None else photos
    batches = (photos.take(part).pictures() for part in slices(len(rows), _PHOTOS_PER_BATCH))
    border = np.concatenate([_border_brightness(pictures) for pictures in batches])
    properties: dict[str, tuple[Array, Array | list[str]]] = {
        "file format": (np.array(formats), formats),
        "image size": (sizes if len(set(sizes)) <= _MOST_SIZES else areas, sizes),
    }
    classes = np.unique(classes, return_inverse=True)[1]
    members = np.bincount(classes)
    # On a black background, a fraction of a gray level may sort the classes and yet mean nothing.
    levels = [np.quantile(border[classes == n], [0.2, 0.5, 0.8]) for n in range(len(members))]
    if np.ptp(levels, axis=0).max() >= _LEAST_LEVELS:
        properties["border brightness"] = border, [f"{level:.1f}" for level in border]
    chance = 1 / len(members)
    for property_name, (measured, shown) in properties.items():
        keys = measured if measured.dtype.kind == "U" else _binned(measured)
        values = np.unique(keys, return_inverse=True)[1]
        counts = np.zeros((values.max() + 1, len(members)))
        np.add.at(counts, (values, classes), 1)
        accuracy = float(_leave_one_out(counts))
        if accuracy >= chance + _LEAST_SKILL * (1 - chance) and not _may_be_luck(counts, seed):
            shares = counts / members
            telling = (shares - shares.mean(axis=1, keepdims=True)).argmax(axis=0)
            places = [int(((classes == n) & (values == v)).argmax()) for n, v in enumerate(telling)]
            examples = [(int(rows[n]), str(shown[n])) for n in places]
            unusual = _share_unusual(measured[classes > 0], measured[classes == 0])
            yield Shortcut(property_name, accuracy, chance, unusual >= _LEAST_SKILL, examples)


def _share_unusual(values: Array, usual: Array) -> float:
    """Return the share of `values` that are rare among the `usual` ones, or outside their range."""
    if values.dtype.kind == "U":
        seen, counts = np.unique(usual, return_counts=True)
        return float(np.isin(values, seen[counts > _RARE_SHARE * len(usual)], invert=True).mean())
    low, high = np.quantile(usual, [_RARE_SHARE / 2, 1 - _RARE_SHARE / 2])
    return float(((values < low) | (values > high)).mean())


def _border_brightness(pictures: Array) -> Vector:
    """Return the mean gray level along the edges of each of (photos, height, width, channels)."""
    _, height, width, _ = pictures.shape
    edge = max(1, round(_BORDER_SHARE * min(height, width)))
    sides = pictures[:, :edge], pictures[:, -edge:], pictures[:, :, :edge], pictures[:, :, -edge:]
    return np.mean([side.mean(axis=(1, 2, 3)) for side in sides], axis=0)


def _binned(values: Array) -> Indices:
    """Return a bin number for each value, with the bins cut at the values' quantiles."""
    # Edges just below and just above each quantile keep a much repeated value in its own bin.
    edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
    return np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")


def _leave_one_out(counts: Array) -> Array:
    """Return the balanced accuracy of predicting each photo's class from others with its value.

    `counts` holds the numbers of photos, as (..., values, classes).
    """
    members = counts.sum(axis=-2, keepdims=True)
    second, first = np.moveaxis(np.sort(counts / members)[..., None, -2:], -1, 0)
    rivals = np.where(counts / members == first, second, first)
    wins = (counts - 1) / np.maximum(members - 1, 1) > rivals
    return (counts * wins / members).sum(axis=-2).mean(axis=-1)


def _may_be_luck(counts: Array, seed: int) -> bool:
    """Return whether shuffled labels are too often predicted as well as the true ones.

    This permutation test is needed because a few defects often share a value by chance. `counts`
    holds the numbers of photos, as (values, classes).
    """
    from scipy.stats import random_table

    tables = random_table(counts.sum(axis=1), counts.sum(axis=0), seed=seed)
    shuffled = tables.rvs(min(_SHUFFLES, _MOST_SHUFFLED_CELLS // counts.size))
    return bool((_leave_one_out(shuffled) >= _leave_one_out(counts) - 1e-9).mean() > _SIGNIFICANCE)
