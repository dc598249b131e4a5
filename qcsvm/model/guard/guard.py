"""Telling whether a photo is like the training photos at all.

It looks at the pixels, whatever features the learner uses: pooled features forget where the part
is, and a kernel's score fades to zero, with an arbitrary sign, far from its training rows.
"""

import io
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
from PIL import Image
from pydantic import model_validator

from qcsvm.core.arrays import Array, Indices, Matrix, Vector
from qcsvm.core.records import Count, Stored, StoredIntegers, StoredMatrix, StoredVector
from qcsvm.core.rows import Rows
from qcsvm.core.verdicts import Reason, ReasonCode
from qcsvm.model.guard.objection import Objection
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
Faults = list[tuple[int, Reason]]  # a row, and what is wrong with it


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
class Measured:
    """Some photos against one envelope."""

    measures: Matrix
    envelope: Envelope


@dataclass(frozen=True)
class GuardResult:
    distances: Array  # squared, from each photo to each exemplar
    objections: list[Objection]
    as_good: Measured
    as_any: Measured

    def measured(self, row: int, passes: bool) -> tuple[Vector, Envelope]:
        """What drift is judged by."""
        held = self.as_good if passes else self.as_any
        return held.measures[row], held.envelope


class Guard(Stored):
    """A photo that would pass is held to the good photos; any other to all of them.

    Models of format version 1 hold this guard, and later ones a `DetailGuard`.
    """

    kind = "guard"
    # Whether it is the score of its own region, and not the photo's, that counts as passing.
    goes_by_own_region: ClassVar[bool] = True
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

    def assess(self, pictures: Array) -> GuardResult:
        small = thumbnails(pictures, self.grid)
        distances, looks = self.exemplars.distances_from(Rows(small)), appearance(pictures, small)

        def against(envelope: Envelope, squares: Array) -> Measured:
            nearest = np.sqrt(squares.min(axis=1) / small.shape[1])
            return Measured(np.column_stack([nearest, looks]), envelope)

        as_good = as_any = against(self.overall, distances)
        if self.good is not None:
            as_good = against(self.good, distances[:, self.classes == 0])
        reasons = [
            reasons_for(
                faults + outside_envelope(x.measures, x.envelope.low, x.envelope.high), len(small)
            )
            for x, faults in zip(
                (as_good, as_any), self._faults_of_detail(pictures, looks), strict=True
            )
        ]
        return GuardResult(distances, list(map(Objection, *reasons)), as_good, as_any)

    def _faults_of_detail(self, pictures: Array, looks: Matrix) -> tuple[Faults, Faults]:
        return [], []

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
    goes_by_own_region = False
    reference: Reference
    # The most of each departure that a photo may have if it is held to `good`, or to `overall`.
    good_limits: StoredVector
    overall_limits: StoredVector
    # Previews to judge a defect by, of the good exemplars with these numbers.
    large_exemplars: StoredIntegers
    large_previews: StoredIntegers
    large_preview_ends: StoredIntegers

    def _faults_of_detail(self, pictures: Array, looks: Matrix) -> tuple[Faults, Faults]:
        departures = self.reference.departures(traits_of(pictures, looks[:, 0], looks[:, 1]))
        good_limits = self.good_limits if self.good else self.overall_limits
        return beyond_limits(departures, good_limits), beyond_limits(
            departures, self.overall_limits
        )

    def nearest_good(self, distances: Array) -> tuple[int, Image.Image]:
        if not len(self.large_exemplars):
            return super().nearest_good(distances)
        place = int(distances[self.large_exemplars].argmin())
        picture = _picture_at(self.large_previews, self.large_preview_ends, place)
        return int(self.large_exemplars[place]), picture


def _picture_at(files: Array, ends: Array, place: int) -> Image.Image:
    content = files[ends[place - 1] if place else 0 : ends[place]].tobytes()
    return Image.open(io.BytesIO(content), formats=["JPEG"])


def outside_envelope(measures: Matrix, low: Vector, high: Vector) -> Faults:
    faults = []
    for row, column in np.argwhere(~((measures >= low) & (measures <= high))):
        value = measures[row, column]
        side = 0 if value < low[column] else 1
        words = WORDS[column][side]
        text = _fault(MEASURES[column], words, value, (low, high)[side][column])
        code = ReasonCode.EXPOSURE if column == 1 else ReasonCode.UNLIKE_TRAINING
        faults.append((row, Reason(code, text)))
    return faults


def beyond_limits(departures: Matrix, limits: Vector) -> Faults:
    codes = [ReasonCode.BLURRED] + [ReasonCode.UNLIKE_TRAINING] * 4
    return [
        (row, Reason(codes[n], _fault(*DEPARTURES[n], departures[row, n], limits[n])))
        for row, n in np.argwhere(~(departures <= limits))
    ]


def _fault(measure: str, words: str, value: float, limit: float) -> str:
    return f"{words} ({measure} {value:.1f} against a limit of {limit:.1f})"


def reasons_for(faults: Faults, count: int) -> list[Reason]:
    reasons = [Reason()] * count
    for row, fault in faults:
        reasons[row] = reasons[row] or Reason(
            fault.code, f"unlike the training photos: {fault.text}"
        )
    return reasons
