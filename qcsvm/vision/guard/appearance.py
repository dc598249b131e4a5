"""Measuring a photo as a whole: its thumbnail, its exposure and how well it is in focus.

The four measures are in gray levels. Distance is the root mean square difference between the
photo's thumbnail and the nearest training thumbnail. Brightness and contrast are the thumbnail's
mean and standard deviation, and roughness is the mean step between neighbouring pixels.

Stored models depend on the arithmetic and the numbers in this file, so they can never change.
"""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector
from qcsvm.core.records import Stored, StoredMatrix, StoredVector
from qcsvm.data.photos import at_size

MEASURES = ("distance", "brightness", "contrast", "roughness")
DISTANCE, BRIGHTNESS, CONTRAST, ROUGHNESS = range(len(MEASURES))
# For each measure, the words for a photo whose value is too low, and too high.
WORDS = (
    ("nearer", "further"),
    ("darker", "brighter"),
    ("flatter", "harsher"),
    ("smoother", "noisier"),
)
# Roughness is measured on one pixel row in this many.
ROUGHNESS_ROW_STEP = 4
# Added to a thumbnail's variance, so that a blank one correlates with nothing.
LEAST_VARIANCE = 0.1
# The most pixels in the shrunk copy of a photo.
_LARGEST_AREA = 320 * 320

# The columns of the result of `focus_of`.
GRAIN, STEEPNESS, LONG_RISES = 0, slice(1, 3), slice(3, 5)
# Focus is measured on at most this many rows and columns, at least this many pixels apart.
_MOST_LINES, _LEAST_SPACING = 48, 4
# An edge in focus rises nearly as much over the short step as over the long one, both in pixels.
SHORT_STEP, LONG_STEP = 2, 16
# Fourth differences multiply the variance of noise by this, and leave little of anything else.
NOISE_GAIN = 70


class Envelope(Stored):
    """The allowed range of distance, brightness, contrast and roughness, in gray levels."""

    kind = "envelope"
    low: StoredVector
    high: StoredVector
    # Evenly spaced quantiles of each measure (column). Drift is judged against them.
    quantiles: StoredMatrix

    @property
    def medians(self) -> Vector:
        return self.quantiles[len(self.quantiles) // 2]

    def is_outside(self, measures: Matrix) -> Mask:
        """Flag each value that lies outside its range. Both arrays are (photos, measures)."""
        return ~((measures >= self.low) & (measures <= self.high))


def block_side(width: int, height: int) -> int:
    """Return the side of the pixel blocks whose means shrink a photo to about 320×320 or less."""
    return min(math.ceil(math.sqrt(width * height / _LARGEST_AREA)), width, height)


def shrunk(picture: Array, size: tuple[int, int]) -> Array:
    """Shrink a (height, width, channels) picture to `size`, a width and a height in pixels.

    It averages whole blocks of pixels first, which is exact and several times faster than a resize.
    """
    height, width, channels = picture.shape
    if (side := block_side(width, height)) > 1:
        down, across = height // side, width // side
        is_eight_bit = picture.dtype == np.uint8
        bands = picture[: down * side, : across * side].reshape(down, side, -1)
        rows = bands.sum(axis=1, dtype=np.uint16 if is_eight_bit else np.float32)
        adder = np.tile(np.eye(channels, dtype=np.float32), (side, 1))
        means = (rows.reshape(-1, len(adder)).astype(np.float32) @ adder) / side**2
        levels = (means + 0.5).astype(np.uint8) if is_eight_bit else means
        picture = levels.reshape(down, across, channels)
    return at_size(picture, size)


@lru_cache(maxsize=16)
def cell_members(length: int, cells: int) -> Array:
    """Divide a line of pixels into equal cells, and return a (cells, length) matrix of 0 and 1."""
    return (np.arange(length) * cells // length == np.arange(cells)[:, None]).astype(np.float32)


def thumbnails(pictures: Array, grid: tuple[int, int]) -> Array:
    """Average each picture over a grid of (rows, columns) cells, and round to 8 bits.

    Pictures are (count, height, width, channels), and the result is (count, channels × cells).
    """
    count, height, width, _ = pictures.shape
    down, across = cell_members(height, grid[0]), cell_members(width, grid[1])
    planes = np.moveaxis(pictures, 3, 1).astype(np.float32, order="C")
    bands = (down @ planes).astype(np.float64).reshape(-1, width)
    sums = (bands @ across.T.astype(np.float64)).reshape(count, -1, *grid)
    means = sums / np.outer(down.sum(axis=1), across.sum(axis=1))
    return np.floor(means + 0.5).clip(0, 255).astype(np.uint8).reshape(count, -1)


def appearance(pictures: Array, small: Array) -> Matrix:
    """Return the brightness, contrast and roughness of each picture, as (count, 3) gray levels.

    `small` holds the pictures' thumbnails, one in each row.
    """
    rows = pictures[:, ::ROUGHNESS_ROW_STEP].astype(np.float32)
    steps = np.abs(rows[:, :, 1:] - rows[:, :, :-1]).reshape(len(rows), -1)
    roughness = steps.sum(axis=1, dtype=np.float64) / max(steps.shape[1], 1)
    return np.stack([small.mean(axis=1), small.std(axis=1), roughness], axis=1)


class Moments(NamedTuple):
    """The mean and the variance of the gray levels of each of several thumbnails."""

    means: Vector
    variances: Vector

    @classmethod
    def of(cls, small: Array) -> Self:
        return cls(small.mean(axis=1), small.var(axis=1))


def correlations(mean_squares: Array, first: Moments, second: Moments) -> Array:
    """Return the Pearson correlation of each thumbnail in one set with each in a second set.

    `mean_squares` holds their mean squared differences. It and the result are (first, second).
    """
    variances = first.variances[:, None]
    shifts = first.means[:, None] - second.means
    covariances = (variances + second.variances + shifts**2 - mean_squares) / 2
    return covariances / np.sqrt((variances + LEAST_VARIANCE) * (second.variances + LEAST_VARIANCE))


def sampled_lines(count: int) -> Indices:
    """Choose the evenly spaced rows or columns, out of `count`, on which focus is measured."""
    lines = min(_MOST_LINES, -(-count // _LEAST_SPACING))
    return (2 * np.arange(lines) + 1) * count // (2 * lines)


def are_gray(small: Array, channels: int) -> Mask:
    """Flag the thumbnails, one in each row, whose channels are all the same."""
    planes = small.reshape(len(small), channels, -1)
    return np.asarray((planes == planes[:, :1]).all(axis=(1, 2)))


def focus_of(pictures: Array) -> Matrix:
    """Return each photo's noise, and the steepness and height of its edges, as (count, 5).

    The noise, called grain, is the variance from pixel to pixel in the direction that has less.
    The height is the log rise over the long step. Like the steepness, it is given across and down.
    All come from lines at full resolution, because shrinking hides a fine blur.
    """
    grains, shorts, longs = np.stack(
        [_along_rows(x) for x in (pictures, pictures.swapaxes(1, 2))], 2
    )
    return np.column_stack([grains.min(axis=1), shorts - longs, longs])


def excess_over(most: Vector | None, values: Matrix) -> Matrix:
    """Return how far each value lies above the highest of its column in training, or else 0.

    Sharpness is fine detail in proportion to coarse detail, so a mark that adds coarse detail would
    seem to blur the photo. Blur itself never adds any, so this excess is given back to the measure.
    Guards up to format 3 hold no highest values.
    """
    return np.zeros_like(values) if most is None else (values - most).clip(0)


def _along_rows(pictures: Array) -> tuple[Array, Array, Array]:
    """Return each picture's noise variance, and its log rises over the short and the long step."""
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
    return grain, rise(SHORT_STEP), rise(LONG_STEP)
