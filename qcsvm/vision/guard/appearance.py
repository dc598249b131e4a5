"""A photo as a whole: its shrunk copy, its thumbnail, and the four measures of the envelope."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.core.records import Stored, StoredMatrix, StoredVector
from qcsvm.data.photos import at_size

MEASURES = ("distance", "brightness", "contrast", "roughness")
# What a photo is where a measure is too low, and where it is too high.
WORDS = (
    ("nearer", "further"),
    ("darker", "brighter"),
    ("flatter", "harsher"),
    ("smoother", "noisier"),
)
ROUGHNESS_ROW_STEP = 4
# Added to a thumbnail's variance, so that a blank one correlates with nothing.
LEAST_VARIANCE = 0.1
_LARGEST_AREA = 320 * 320

_MOST_LINES, _LEAST_SPACING = 48, 4
# An edge in focus rises nearly as much over the short step as over the long one.
SHORT_STEP, LONG_STEP = 2, 16
# Fourth differences multiply the variance of noise by this, and leave little of anything else.
NOISE_GAIN = 70

DISTANCE, BRIGHTNESS, CONTRAST, ROUGHNESS = range(len(MEASURES))


class Envelope(Stored):
    """The range of each measure over some of the training photos, with a margin."""

    kind = "envelope"
    low: StoredVector
    high: StoredVector
    # Evenly spaced quantiles of each measure (column). Drift is judged against them.
    quantiles: StoredMatrix

    @property
    def medians(self) -> Vector:
        return self.quantiles[len(self.quantiles) // 2]

    def is_outside(self, measures: Matrix) -> Mask:
        """For each photo and measure."""
        return ~((measures >= self.low) & (measures <= self.high))


def block_side(width: int, height: int) -> int:
    """Of the squares of pixels that are averaged, so that a photo becomes small enough."""
    return min(math.ceil(math.sqrt(width * height / _LARGEST_AREA)), width, height)


def shrunk(picture: Array, size: tuple[int, int]) -> Array:
    """The means of whole blocks, which are exact and several times faster than a resize."""
    height, width, channels = picture.shape
    if (side := block_side(width, height)) > 1:
        down, across, is_eight_bit = height // side, width // side, picture.dtype == np.uint8
        bands = picture[: down * side, : across * side].reshape(down, side, -1)
        rows = bands.sum(axis=1, dtype=np.uint16 if is_eight_bit else np.float32)
        adder = np.tile(np.eye(channels, dtype=np.float32), (side, 1))
        means = (rows.reshape(-1, len(adder)).astype(np.float32) @ adder) / side**2
        picture = ((means + 0.5).astype(np.uint8) if is_eight_bit else means).reshape(
            down, across, channels
        )
    return at_size(picture, size)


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


class Moments(NamedTuple):
    """Of each of some thumbnails."""

    means: Vector
    variances: Vector

    @classmethod
    def of(cls, small: Array) -> Self:
        return cls(small.mean(axis=1), small.var(axis=1))


def correlations(mean_squares: Array, own: Moments, others: Moments) -> Array:
    """Of thumbnails (rows) with others (columns), from their mean squared differences."""
    variances, shifts = own.variances[:, None], own.means[:, None] - others.means
    covariances = (variances + others.variances + shifts**2 - mean_squares) / 2
    return covariances / np.sqrt((variances + LEAST_VARIANCE) * (others.variances + LEAST_VARIANCE))


# How well a photo is in focus, from some of its rows and columns at their full length.
#
# A shrunk copy hides any blur that is finer than its own pixels.
GRAIN, STEEPNESS = 0, slice(1, 3)


def sampled_lines(count: int) -> Indices:
    lines = min(_MOST_LINES, -(-count // _LEAST_SPACING))
    return (2 * np.arange(lines) + 1) * count // (2 * lines)


def focus_of(pictures: Array) -> Matrix:
    """For each photo: its grain, and the steepness of its edges across and down.

    The grain is the variance of the noise from pixel to pixel, in the direction that has less.
    """
    (across, first), (down, second) = map(_along_rows, (pictures, pictures.swapaxes(1, 2)))
    return np.column_stack([np.minimum(across, down), first, second])


def _along_rows(pictures: Array) -> tuple[Array, Array]:
    _, height, width, channels = pictures.shape
    lines = np.moveaxis(pictures[:, sampled_lines(height)], 3, 0).astype(np.float32, order="C")
    if width <= LONG_STEP:
        lines = lines[..., np.arange(LONG_STEP + 1).clip(max=width - 1)]
    gray = lines.mean(axis=0)

    def mean_square(values: Array) -> Array:
        return np.square(values).reshape(len(values), -1).mean(axis=1, dtype=np.float64)

    def rise(step: int) -> Array:
        # Fourth powers, so that the edges decide and a noisy background does not.
        return np.log1p(mean_square(np.square(gray[..., step:] - gray[..., :-step]))) / 4

    grain = mean_square(np.diff(lines[channels // 2], 4)) / NOISE_GAIN
    return grain, rise(SHORT_STEP) - rise(LONG_STEP)
