"""Telling whether a photo is like the training photos at all.

It looks at the pixels, whatever features the learner uses: pooled features forget where the part
is, and a kernel's score fades to zero, with an arbitrary sign, far from its training rows.
"""

import io
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from PIL import Image
from pydantic import model_validator

from qcsvm.base.arrays import Array, Indices, Mask, Matrix
from qcsvm.base.records import Count, Stored, StoredIntegers, StoredMatrix, StoredVector
from qcsvm.data.rows import Rows
from qcsvm.model.predictor import Examples

MEASURES = ("distance", "brightness", "contrast", "roughness")
# What a photo is where a measure is too low, and where it is too high.
WORDS = (
    ("nearer", "further"),
    ("darker", "brighter"),
    ("flatter", "harsher"),
    ("smoother", "noisier"),
)
ROUGHNESS_ROW_STEP = 4


@lru_cache(maxsize=16)
def cell_members(length: int, cells: int) -> Array:
    """1 where a pixel (column) belongs to a cell (row)."""
    return (np.arange(length) * cells // length == np.arange(cells)[:, None]).astype(np.float32)


def thumbnails(pictures: Array, grid: tuple[int, int]) -> Array:
    """The mean level of each cell and channel, rounded to 8 bits, one picture to a row."""
    count, height, width, _ = pictures.shape
    down, across = cell_members(height, grid[0]), cell_members(width, grid[1])
    planes = np.moveaxis(pictures, 3, 1).astype(np.float32, order="C")
    bands = (down @ planes).astype(np.float64).reshape(-1, width)
    sums = (bands @ across.T.astype(np.float64)).reshape(count, -1, *grid)
    means = sums / np.outer(down.sum(axis=1), across.sum(axis=1))
    return np.floor(means + 0.5).clip(0, 255).astype(np.uint8).reshape(count, -1)


def appearance(pictures: Array, small: Array) -> Matrix:
    """Brightness, contrast and roughness, in gray levels."""
    rows = pictures[:, ::ROUGHNESS_ROW_STEP].astype(np.float32)
    steps = np.abs(rows[:, :, 1:] - rows[:, :, :-1]).reshape(len(rows), -1)
    roughness = steps.sum(axis=1, dtype=np.float64) / max(steps.shape[1], 1)
    return np.stack([small.mean(axis=1), small.std(axis=1), roughness], axis=1)


class Envelope(Stored):
    """The range of each measure over some of the training photos, with a margin."""

    kind = "envelope"
    low: StoredVector
    high: StoredVector
    # Evenly spaced quantiles of each measure (column), over the training photos of the classes
    # that are held to this envelope. Drift is judged against them.
    quantiles: StoredMatrix


@dataclass(frozen=True)
class Likeness:
    distances: Array  # squared, from each photo to each exemplar
    measures: Matrix
    envelopes: list[Envelope]  # that each photo was held to
    reasons: list[str]  # empty for an ordinary photo


class Guard(Stored):
    """A photo that would pass is held to the good photos; any other to all of them."""

    kind = "guard"
    grid: tuple[Count, Count]
    exemplars: Examples
    classes: StoredIntegers
    names: tuple[str, ...]
    # The exemplars' JPEG previews, end to end, and where each one ends.
    previews: StoredIntegers
    preview_ends: StoredIntegers
    overall: Envelope
    good: Envelope | None

    @model_validator(mode="after")
    def _grid_fits_the_exemplars(self) -> Self:
        # Checked before any photo, because the grid decides how much memory a photo takes.
        if self.exemplars.rows.width / (self.grid[0] * self.grid[1]) not in (1, 3):
            raise ValueError("the guard's grid does not match its exemplars")
        return self

    def assess(self, pictures: Array, would_pass: Mask) -> Likeness:
        small = thumbnails(pictures, self.grid)
        distances = self.exemplars.distances_from(Rows(small))
        nearest = distances.min(axis=1)
        low, high = (np.tile(x, (len(small), 1)) for x in (self.overall.low, self.overall.high))
        if self.good is not None:
            nearest = np.where(would_pass, distances[:, self.classes == 0].min(axis=1), nearest)
            low[would_pass], high[would_pass] = self.good.low, self.good.high
        measures = np.column_stack([np.sqrt(nearest / small.shape[1]), appearance(pictures, small)])
        reasons = [""] * len(small)
        for row in np.flatnonzero(~((measures >= low) & (measures <= high)).all(axis=1)):
            as_good = bool(self.good and would_pass[row])
            reasons[row] = reason_for(measures[row], low[row], high[row], as_good)
        envelopes = [self.good if passes and self.good else self.overall for passes in would_pass]
        return Likeness(distances, measures, envelopes, reasons)

    def preview(self, exemplar: int) -> Image.Image:
        start = self.preview_ends[exemplar - 1] if exemplar else 0
        content = self.previews[start : self.preview_ends[exemplar]].tobytes()
        return Image.open(io.BytesIO(content), formats=["JPEG"])

    def most_similar(self, distances: Array, class_number: int, count: int) -> Indices:
        members = np.flatnonzero(self.classes == class_number)
        return members[np.argsort(distances[members], kind="stable")[:count]]


def reason_for(measures: Array, low: Array, high: Array, as_good: bool) -> str:
    faults = []
    for name, words, value, least, most in zip(MEASURES, WORDS, measures, low, high, strict=True):
        if not least <= value <= most:
            word, limit = (words[0], least) if value < least else (words[1], most)
            faults.append(f"{word} ({name} {value:.1f} against a limit of {limit:.1f})")
    return f"unlike the {'good training' if as_good else 'training'} photos: {'; '.join(faults)}"
