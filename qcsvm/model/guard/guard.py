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

from qcsvm.core.arrays import Array, Indices, Mask, Matrix
from qcsvm.core.records import Count, Stored, StoredIntegers, StoredMatrix, StoredVector
from qcsvm.core.rows import Rows
from qcsvm.model.guard.reference import DEPARTURES, Reference
from qcsvm.model.guard.traits import traits_of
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
Faults = list[tuple[int, str]]  # a row, and what is wrong with it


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
class GuardResult:
    distances: Array  # squared, from each photo to each exemplar
    measures: Matrix
    envelopes: list[Envelope]  # that each photo was held to
    reasons: list[str]  # empty for an ordinary photo


class Guard(Stored):
    """A photo that would pass is held to the good photos; any other to all of them.

    Models of format version 1 hold this guard, and later ones a `DetailGuard`.
    """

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

    def assess(self, pictures: Array, would_pass: Mask) -> GuardResult:
        small = thumbnails(pictures, self.grid)
        distances = self.exemplars.distances_from(Rows(small))
        nearest = distances.min(axis=1)
        low, high = (np.tile(x, (len(small), 1)) for x in (self.overall.low, self.overall.high))
        if self.good is not None:
            nearest = np.where(would_pass, distances[:, self.classes == 0].min(axis=1), nearest)
            low[would_pass], high[would_pass] = self.good.low, self.good.high
        measures = np.column_stack([np.sqrt(nearest / small.shape[1]), appearance(pictures, small)])
        as_good = would_pass & (self.good is not None)
        faults = self._faults_of_detail(pictures, measures, as_good)
        faults += outside_envelope(measures, low, high)
        envelopes = [self.good if passes and self.good else self.overall for passes in would_pass]
        return GuardResult(distances, measures, envelopes, reasons_for(faults, as_good))

    def _faults_of_detail(self, pictures: Array, measures: Matrix, as_good: Mask) -> Faults:
        return []

    def preview(self, exemplar: int) -> Image.Image:
        return _picture_at(self.previews, self.preview_ends, exemplar)

    def nearest_good(self, distances: Array) -> tuple[int, Image.Image]:
        """The most similar good exemplar of those with the largest previews, and its preview."""
        exemplar = int(self.most_similar(distances, 0, 1)[0])
        return exemplar, self.preview(exemplar)

    def most_similar(self, distances: Array, class_number: int, count: int) -> Indices:
        members = np.flatnonzero(self.classes == class_number)
        return members[np.argsort(distances[members], kind="stable")[:count]]


class DetailGuard(Guard):
    """Also notices blur, shake, a smear, a cover and another product."""

    kind = "detail_guard"
    reference: Reference
    # The most of each departure that a photo may have if it is held to `good`, or to `overall`.
    good_limits: StoredVector
    overall_limits: StoredVector
    # Previews to judge a defect by, of the good exemplars with these numbers.
    large_exemplars: StoredIntegers
    large_previews: StoredIntegers
    large_preview_ends: StoredIntegers

    def _faults_of_detail(self, pictures: Array, measures: Matrix, as_good: Mask) -> Faults:
        departures = self.reference.departures(traits_of(pictures, measures[:, 1], measures[:, 2]))
        limits = np.where(as_good[:, None], self.good_limits, self.overall_limits)
        return beyond_limits(departures, limits)

    def nearest_good(self, distances: Array) -> tuple[int, Image.Image]:
        if not len(self.large_exemplars):
            return super().nearest_good(distances)
        place = int(distances[self.large_exemplars].argmin())
        picture = _picture_at(self.large_previews, self.large_preview_ends, place)
        return int(self.large_exemplars[place]), picture


def _picture_at(files: Array, ends: Array, place: int) -> Image.Image:
    content = files[ends[place - 1] if place else 0 : ends[place]].tobytes()
    return Image.open(io.BytesIO(content), formats=["JPEG"])


def outside_envelope(measures: Matrix, low: Matrix, high: Matrix) -> Faults:
    faults = []
    for row, column in np.argwhere(~((measures >= low) & (measures <= high))):
        value = measures[row, column]
        side = 0 if value < low[row, column] else 1
        limit = (low, high)[side][row, column]
        faults.append((row, _fault(MEASURES[column], WORDS[column][side], value, limit)))
    return faults


def beyond_limits(departures: Matrix, limits: Matrix) -> Faults:
    return [
        (row, _fault(*DEPARTURES[n], departures[row, n], limits[row, n]))
        for row, n in np.argwhere(~(departures <= limits))
    ]


def _fault(measure: str, words: str, value: float, limit: float) -> str:
    return f"{words} ({measure} {value:.1f} against a limit of {limit:.1f})"


def reasons_for(faults: Faults, as_good: Mask) -> list[str]:
    reasons = [""] * len(as_good)
    for row, fault in faults:
        opening = f"unlike the {'good training' if as_good[row] else 'training'} photos:"
        reasons[row] += f"; {fault}" if reasons[row] else f"{opening} {fault}"
    return reasons
